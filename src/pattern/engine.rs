//! Runs one pattern on short texts. Most patterns meet a few hundred rows, so making an automaton costs as much as
//! using it. One is made, forwards only, for both the test and the groups.

use std::sync::{Mutex, PoisonError};

use regex_automata::Input;
use regex_automata::hybrid::dfa::{self, DFA};
use regex_automata::nfa::thompson::backtrack::{self, BoundedBacktracker};
use regex_automata::nfa::thompson::{self, NFA};
use regex_automata::util::captures::Captures;
use regex_automata::util::syntax;

pub struct Engine {
    dfa: DFA,
    backtracker: BoundedBacktracker,
    /// The automaton grows as it is used, which costs more than using it, so threads share one while they can.
    shared: Mutex<Caches>,
    spare: Mutex<Vec<Caches>>,
}

struct Caches {
    dfa: dfa::Cache,
    backtracker: backtrack::Cache,
}

impl Engine {
    pub fn new(source: &str, syntax: syntax::Config) -> Option<Self> {
        let nfa = NFA::compiler().syntax(syntax).configure(thompson::Config::new().utf8(false)).build(source).ok()?;
        let config = DFA::config().unicode_word_boundary(true).skip_cache_capacity_check(true);
        let dfa = DFA::builder().configure(config).build_from_nfa(nfa.clone()).ok()?;
        let backtracker = BoundedBacktracker::new_from_nfa(nfa).ok()?;
        let shared = Mutex::new(Caches { dfa: dfa.create_cache(), backtracker: backtracker.create_cache() });
        Some(Self { dfa, backtracker, shared, spare: Mutex::default() })
    }

    #[inline]
    fn with_caches<T>(&self, search: impl FnOnce(&mut Caches) -> T) -> T {
        if let Ok(mut caches) = self.shared.try_lock() {
            return search(&mut caches);
        }
        let spare = || self.spare.lock().unwrap_or_else(PoisonError::into_inner);
        let new = || Caches { dfa: self.dfa.create_cache(), backtracker: self.backtracker.create_cache() };
        let used = spare().pop();
        let mut caches = used.unwrap_or_else(new);
        let found = search(&mut caches);
        spare().push(caches);
        found
    }

    /// `None` where it cannot tell: at a word boundary beside a letter beyond ASCII.
    pub fn is_match(&self, text: &str) -> Option<bool> {
        let input = Input::new(text).earliest(true);
        self.with_caches(|caches| self.dfa.try_search_fwd(&mut caches.dfa, &input)).ok().map(|end| end.is_some())
    }

    pub fn has_groups(&self) -> bool {
        self.backtracker.get_nfa().group_info().all_group_len() > 1
    }

    /// `None` for a text that is too long for it.
    pub fn groups(&self, text: &str) -> Option<Captures> {
        let mut found = self.backtracker.create_captures();
        self.with_caches(|caches| self.backtracker.try_captures(&mut caches.backtracker, text, &mut found)).ok()?;
        Some(found)
    }
}
