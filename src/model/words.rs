//! The one way in which a name or a line is split into words.

/// The runs of letters and digits in `text`.
pub fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> + Clone {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

/// Whether one of the words of `text` is among `known`, in upper or lower case.
pub fn has_word(text: &str, known: &[&str]) -> bool {
    words(text).any(|word| known.iter().any(|known| word.eq_ignore_ascii_case(known)))
}

/// The words without a digit, which are the same from one run to the next.
pub fn steady_words(text: &str) -> impl Iterator<Item = &str> {
    words(text).filter(|word| !word.contains(|c: char| c.is_ascii_digit()))
}
