//! Serves a [`World`] on two loopback ports, the API and blob storage, from a thread of its own.
//!
//! A request holds the world's lock while its answer is made, so it waits while the owner holds a guard.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use axum::Router;
use axum::body::Bytes;
use axum::http::request::Parts;
use axum::serve::ListenerExt;
use tokio::sync::oneshot;

use super::api::{self, Origins};
use super::repo::Repo;
use super::world::{Clock, World};

#[derive(Clone, Copy, PartialEq)]
enum Port {
    Api,
    Blobs,
}

/// A running simulated GitHub. It stops when dropped.
pub struct Sandbox {
    shared: Arc<Shared>,
    _server: Background,
}

struct Shared {
    world: Mutex<World>,
    origins: Origins,
    in_flight: AtomicUsize,
}

/// Counts an API request until it is answered, or its client leaves.
struct InFlight<'a>(&'a AtomicUsize);

impl<'a> InFlight<'a> {
    fn enter(shared: &'a Shared) -> Self {
        let count = shared.in_flight.fetch_add(1, Ordering::Relaxed) + 1;
        let most = &mut shared.lock().counters.most_in_flight;
        *most = count.max(*most);
        Self(&shared.in_flight)
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, World> {
        // An assertion that fails under the lock should not hide behind a second panic.
        self.world.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Sandbox {
    /// Starts with no repositories. May be called inside or outside an async runtime.
    pub fn start(clock: Clock) -> io::Result<Self> {
        let (api, api_origin) = bind()?;
        let (blobs, blob_origin) = bind()?;
        let origins = Origins { api: api_origin, blobs: blob_origin };
        let shared = Arc::new(Shared { world: Mutex::new(World::new(clock)), origins, in_flight: AtomicUsize::new(0) });
        let routers = vec![(api, router(shared.clone(), Port::Api)), (blobs, router(shared.clone(), Port::Blobs))];
        Ok(Self { shared, _server: Background::start(routers)? })
    }

    /// The API's base URL, with no trailing slash.
    pub fn url(&self) -> String {
        self.shared.origins.api.clone()
    }

    /// The same API under Enterprise Server's prefix.
    pub fn enterprise_url(&self) -> String {
        self.url() + api::ENTERPRISE_PREFIX
    }

    /// Locks the world. Drop the guard before sending a request.
    pub fn world(&self) -> MutexGuard<'_, World> {
        self.shared.lock()
    }

    /// Locks the world and selects one repository, creating it on first use.
    pub fn repo(&self, name: &str) -> RepoGuard<'_> {
        let mut world = self.world();
        let index = world.index_or_create(name);
        RepoGuard { world, index }
    }
}

/// Serves on a thread of its own, until it is dropped.
pub(crate) struct Background(Option<(oneshot::Sender<()>, JoinHandle<()>)>);

impl Background {
    pub fn start(routers: Vec<(TcpListener, Router)>) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        for (listener, router) in routers {
            let _context = runtime.enter();
            let listener = tokio::net::TcpListener::from_std(listener)?.tap_io(|stream| {
                // Failing costs only speed.
                let _ = stream.set_nodelay(true);
            });
            tokio::spawn(axum::serve(listener, router).into_future());
        }
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("sandbox".into()).spawn(move || {
            let _ = runtime.block_on(stopped);
        })?;
        Ok(Self(Some((stop, thread))))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// One repository of a locked world.
pub struct RepoGuard<'a> {
    world: MutexGuard<'a, World>,
    index: usize,
}

impl Deref for RepoGuard<'_> {
    type Target = Repo;

    fn deref(&self) -> &Repo {
        &self.world.repos[self.index]
    }
}

impl DerefMut for RepoGuard<'_> {
    fn deref_mut(&mut self) -> &mut Repo {
        &mut self.world.repos[self.index]
    }
}

pub(crate) fn bind() -> io::Result<(TcpListener, String)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    listener.set_nonblocking(true)?;
    let origin = format!("http://{}", listener.local_addr()?);
    Ok((listener, origin))
}

fn router(shared: Arc<Shared>, port: Port) -> Router {
    let handler = if port == Port::Api { api::answer } else { api::answer_blob };
    Router::new().fallback(move |request: Parts, body: Bytes| async move {
        let in_flight = (port == Port::Api).then(|| InFlight::enter(&shared));
        let (response, latency) = {
            let mut world = shared.lock();
            (handler(&mut world, &shared.origins, &request, &body), world.faults.latency)
        };
        if !latency.is_zero() {
            tokio::time::sleep(latency).await;
        }
        drop(in_flight);
        response
    })
}
