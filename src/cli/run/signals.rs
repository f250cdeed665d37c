//! The signals that `triager run` catches, so that the command gets them and decides when to end.

use std::io;

pub use self::system::Signal;

pub struct Signals {
    listeners: system::Listeners,
    /// One that asks to stop has come.
    pub has_stopped: bool,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        Ok(Self { listeners: system::listen()?, has_stopped: false })
    }

    pub async fn next(&mut self) -> Signal {
        let signal = system::next(&mut self.listeners).await;
        self.has_stopped |= signal.asks_to_stop();
        signal
    }

    /// Waits for a further one that asks to stop.
    pub async fn stop(&mut self) {
        while !self.next().await.asks_to_stop() {}
    }
}

#[cfg(unix)]
mod system {
    use std::io::{self, IsTerminal};
    use std::task::Poll;

    use rustix::process::{self, Pid};
    use tokio::signal::unix::{self, SignalKind};

    #[derive(Clone, Copy)]
    pub struct Signal(process::Signal);

    pub type Listeners = Vec<(Signal, unix::Signal)>;

    pub fn listen() -> io::Result<Listeners> {
        use process::Signal as S;
        let listen = |signal: S| Ok((Signal(signal), unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        [S::INT, S::TERM, S::HUP, S::QUIT, S::USR1, S::USR2].into_iter().map(listen).collect()
    }

    pub async fn next(listeners: &mut Listeners) -> Signal {
        std::future::poll_fn(|cx| {
            let came = listeners.iter_mut().find_map(|(signal, it)| it.poll_recv(cx).is_ready().then_some(*signal));
            came.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    impl Signal {
        pub fn asks_to_stop(self) -> bool {
            ![process::Signal::USR1, process::Signal::USR2].contains(&self.0)
        }

        pub fn pass_to(self, id: u32) {
            // A terminal sends these to the command too, and many take a second one as an order to skip their clean-up.
            let is_typed = [process::Signal::INT, process::Signal::QUIT].contains(&self.0)
                && io::stdin().is_terminal()
                && io::stdout().is_terminal();
            if let Some(pid) = id.try_into().ok().and_then(Pid::from_raw).filter(|_| !is_typed) {
                // It may just have ended.
                let _ = process::kill_process(pid, self.0);
            }
        }
    }
}

#[cfg(windows)]
mod system {
    use std::io;

    use tokio::signal::windows::{CtrlBreak, CtrlC, ctrl_break, ctrl_c};

    #[derive(Clone, Copy)]
    pub struct Signal;

    pub type Listeners = (CtrlC, CtrlBreak);

    pub fn listen() -> io::Result<Listeners> {
        Ok((ctrl_c()?, ctrl_break()?))
    }

    pub async fn next((interrupts, breaks): &mut Listeners) -> Signal {
        tokio::select! {
            _ = interrupts.recv() => Signal,
            _ = breaks.recv() => Signal,
        }
    }

    impl Signal {
        pub fn asks_to_stop(self) -> bool {
            true
        }

        /// The console has sent it to the command too.
        pub fn pass_to(self, _: u32) {}
    }
}
