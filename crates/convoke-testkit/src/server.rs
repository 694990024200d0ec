//! The loopback HTTP server: admits a request, asks the script, and paces the answer.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Instant;

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use futures::{StreamExt, stream};
use serde_json::Value;
use tokio::sync::oneshot;

use crate::thinking::Thoughts;
use crate::wire::{Answer, Failure};
use crate::{Gate, Reply, Seen, Wire};

type Script = Box<dyn Fn(&Seen) -> Reply + Send + Sync>;

/// A scripted model server. It has its own thread and runtime, and stops when dropped.
pub struct Mock {
    url: String,
    shared: Arc<Shared>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

struct Shared {
    key: Option<String>,
    script: Script,
    log: Mutex<Log>,
}

#[derive(Default)]
struct Log {
    seen: Vec<Seen>,
    refused: Vec<String>,
    thoughts: Thoughts,
    in_flight: usize,
    peak: usize,
}

impl Mock {
    /// Starts a server that ignores credentials. The script may block, and runs concurrently.
    pub fn start(script: impl Fn(&Seen) -> Reply + Send + Sync + 'static) -> Mock {
        Self::launch(None, Box::new(script))
    }

    /// Starts a server that demands this key and the provider's version header, and echoes a wrong key.
    pub fn with_key(key: &str, script: impl Fn(&Seen) -> Reply + Send + Sync + 'static) -> Mock {
        Self::launch(Some(key.to_owned()), Box::new(script))
    }

    /// `http://127.0.0.1:PORT`, with no path.
    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// The accepted requests, in order.
    pub fn seen(&self) -> Vec<Seen> {
        self.shared.log().seen.clone()
    }

    /// Why each refused request was refused. Scripted errors are not among them.
    pub fn refused(&self) -> Vec<String> {
        self.shared.log().refused.clone()
    }

    /// The most requests in flight at once. Use [`Reply::after`] or [`Reply::held`] to make them overlap.
    pub fn peak(&self) -> usize {
        self.shared.log().peak
    }

    fn launch(key: Option<String>, script: Script) -> Mock {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").expect("loopback has a free port");
        listener.set_nonblocking(true).expect("a new socket can be made non-blocking");
        let url = format!("http://{}", listener.local_addr().expect("a bound socket has an address"));
        let shared = Arc::new(Shared { key, script, log: Mutex::default() });
        let app: Router = Router::new().fallback(handle).with_state(Arc::clone(&shared));
        let (stop, stopped) = oneshot::channel::<()>();
        let thread = std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let runtime = runtime.expect("the mock's runtime starts");
            runtime.block_on(async move {
                let listener = tokio::net::TcpListener::from_std(listener).expect("the runtime has I/O");
                // Small writes would otherwise wait for delayed acknowledgements.
                let listener = listener.tap_io(|socket| {
                    let _ = socket.set_nodelay(true);
                });
                tokio::select! {
                    _ = axum::serve(listener, app).into_future() => {}
                    _ = stopped => {}
                }
            });
            // Drops held connections, and does not wait for a script that is still blocked.
            runtime.shutdown_background();
        });
        Mock { url, shared, running: Some((stop, thread)) }
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl Shared {
    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Checks and logs a request, and returns it with its serial number.
    fn admit(&self, wire: Wire, head: &Parts, bytes: &[u8], at: Instant) -> Result<(Seen, usize), Failure> {
        if let Some(key) = &self.key {
            wire.authorize(head, key)?;
        }
        let invalid = |why: String| Failure::new(400, why);
        let body: Value =
            serde_json::from_slice(bytes).map_err(|why| invalid(format!("Invalid JSON: {why}")))?;
        let mut seen = Seen::new(wire, wire.model(head, &body).map_err(invalid)?, bytes.len(), at);
        let mut log = self.log();
        wire.read(&body, &log.thoughts, &mut seen).map_err(invalid)?;
        seen.body = body;
        seen.target = head.uri.to_string();
        log.seen.push(seen.clone());
        Ok((seen, log.seen.len()))
    }

    fn refuse(&self, wire: Wire, failure: &Failure) -> Response {
        self.log().refused.push(failure.message.clone());
        error_response(wire, failure)
    }
}

/// Counts a request until its answer is free to go. Counting to the last byte would race with the
/// client's next request, and overstate the peak.
struct InFlight(Arc<Shared>);

impl InFlight {
    fn new(shared: &Arc<Shared>) -> Self {
        let mut log = shared.log();
        log.in_flight += 1;
        log.peak = log.peak.max(log.in_flight);
        Self(Arc::clone(shared))
    }

    async fn until(self, gate: Option<Gate>) {
        if let Some(gate) = gate {
            gate.opened().await;
        }
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.log().in_flight -= 1;
    }
}

async fn handle(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let at = Instant::now();
    let flight = InFlight::new(&shared);
    let (head, body) = request.into_parts();
    let Ok(bytes) = to_bytes(body, usize::MAX).await else {
        // The client went away while sending.
        return StatusCode::BAD_REQUEST.into_response();
    };
    if head.method == Method::GET && head.uri.path() == "/v1/models" {
        return Json(serde_json::json!({"data": [{"id": "scripted"}, {"id": "scripted-mini"}]}))
            .into_response();
    }
    let Some(wire) = Wire::at(head.uri.path()).filter(|_| head.method == Method::POST) else {
        let message = format!("Invalid URL ({} {})", head.method, head.uri.path());
        return shared.refuse(Wire::Chat, &Failure::new(404, message));
    };
    let (seen, serial) = match shared.admit(wire, &head, &bytes, at) {
        Ok(admitted) => admitted,
        Err(failure) => return shared.refuse(wire, &failure),
    };
    let owner = Arc::clone(&shared);
    let scripted = tokio::task::spawn_blocking(move || {
        let reply = (owner.script)(&seen);
        (seen, reply)
    });
    let (seen, reply) = match scripted.await {
        Ok(both) => both,
        Err(why) => return shared.refuse(wire, &Failure::new(400, format!("the script failed: {why}"))),
    };

    let answer = Answer { seen: &seen, reply: &reply, serial };
    if let (Some(thinking), Some(call)) = (&reply.thinking, answer.first_call()) {
        shared.log().thoughts.record(&seen, &call, thinking);
    }
    if let Some(delay) = reply.delay {
        tokio::time::sleep(delay).await;
    }
    match answer.events() {
        Ok(events) => stream_response(&events, flight, reply.gate.clone()),
        Err(mut failure) => {
            flight.until(reply.gate.clone()).await;
            failure.retry_after = reply.retry_after;
            error_response(wire, &failure)
        }
    }
}

fn error_response(wire: Wire, failure: &Failure) -> Response {
    let status = StatusCode::from_u16(failure.status).expect("a scripted status has three digits");
    let mut response = (status, Json(wire.error(failure))).into_response();
    if let Some(seconds) = failure.retry_after {
        response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(seconds));
    }
    response
}

fn stream_response(events: &[String], flight: InFlight, gate: Option<Gate>) -> Response {
    let (first, rest) = events.split_at(events.len().min(1));
    let (first, rest) = (chunks(first), chunks(rest));
    let rest = stream::once(async move {
        flight.until(gate).await;
        stream::iter(rest)
    });
    let body = stream::iter(first).chain(rest.flatten()).map(Ok::<Vec<u8>, Infallible>);
    ([(header::CONTENT_TYPE, "text/event-stream")], Body::from_stream(body)).into_response()
}

/// Makes two HTTP chunks of each event, split inside its first multi-byte character or else in half.
fn chunks(events: &[String]) -> Vec<Vec<u8>> {
    let mut chunks = Vec::new();
    for event in events {
        let at = event.bytes().position(|byte| !byte.is_ascii()).map_or(event.len() / 2, |lead| lead + 1);
        let (before, after) = event.as_bytes().split_at(at);
        chunks.extend([before.to_vec(), after.to_vec()]);
    }
    chunks
}
