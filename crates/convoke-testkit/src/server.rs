//! The mock's HTTP server. It validates a request, asks the script for a reply, and streams that with any delay.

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

use crate::error::HttpError;
use crate::reply::Reply;
use crate::request::{ReceivedRequest, Wire};
use crate::thinking::IssuedThinking;
use crate::wait::Gate;
use crate::wire::ImportedTurn;

type Script = Box<dyn Fn(&ReceivedRequest) -> Reply + Send + Sync>;

/// A scripted model server. It has its own thread and runtime, and stops when dropped.
pub struct Mock {
    url: String,
    shared: Arc<Shared>,
    running: Option<ServerThread>,
}

struct ServerThread {
    /// Dropping it stops the server.
    stop: oneshot::Sender<()>,
    thread: JoinHandle<()>,
}

struct Shared {
    key: Option<String>,
    script: Script,
    log: Mutex<Log>,
}

#[derive(Default)]
struct Log {
    accepted: Vec<ReceivedRequest>,
    refusals: Vec<String>,
    issued: IssuedThinking,
    in_flight: usize,
    peak: usize,
}

impl Mock {
    /// Starts a server that ignores credentials. The script may block, and runs concurrently.
    pub fn start(script: impl Fn(&ReceivedRequest) -> Reply + Send + Sync + 'static) -> Mock {
        Self::launch(None, Box::new(script))
    }

    /// Starts a server that requires this key and the provider's version header. Its error quotes a wrong key.
    pub fn with_key(key: &str, script: impl Fn(&ReceivedRequest) -> Reply + Send + Sync + 'static) -> Mock {
        Self::launch(Some(key.to_owned()), Box::new(script))
    }

    /// `http://127.0.0.1:PORT`, with no path.
    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// The accepted requests, in order.
    pub fn requests(&self) -> Vec<ReceivedRequest> {
        self.shared.log().accepted.clone()
    }

    /// Why each refused request was refused. Scripted errors are not among them.
    pub fn refusals(&self) -> Vec<String> {
        self.shared.log().refusals.clone()
    }

    /// The most requests in flight at once. Use `Reply::delayed` or `Reply::held_until` to make them overlap.
    pub fn peak_in_flight(&self) -> usize {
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
                    // If this fails, the replies are only slower.
                    socket.set_nodelay(true).ok();
                });
                tokio::select! {
                    _ = axum::serve(listener, app).into_future() => {}
                    _ = stopped => {}
                }
            });
            // Drops held connections, and does not wait for a script that is still blocked.
            runtime.shutdown_background();
        });
        Mock { url, shared, running: Some(ServerThread { stop, thread }) }
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        if let Some(ServerThread { stop, thread }) = self.running.take() {
            drop(stop);
            // A panic on that thread has already been printed, and panicking again in `drop` could abort the tests.
            thread.join().ok();
        }
    }
}

impl Shared {
    fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Checks and logs a request, and returns it with its serial number.
    fn accept(
        &self,
        wire: Wire,
        head: &Parts,
        bytes: &[u8],
        arrival: Instant,
    ) -> Result<(ReceivedRequest, usize), HttpError> {
        if let Some(key) = &self.key {
            wire.authorize(head, key)?;
        }
        let body: Value = serde_json::from_slice(bytes)
            .map_err(|error| HttpError::new(400, format!("Invalid JSON: {error}")))?;
        let mut request =
            ReceivedRequest::new(wire, wire.requested_model(head, &body)?, bytes.len(), arrival);
        let mut log = self.log();
        wire.read_request(&body, &log.issued, &mut request)?;
        request.body = body;
        request.target = head.uri.to_string();
        log.accepted.push(request.clone());
        Ok((request, log.accepted.len()))
    }

    fn refuse(&self, wire: Wire, error: &HttpError) -> Response {
        self.log().refusals.push(error.message.clone());
        error_response(wire, error)
    }
}

/// Counts a request as in flight until nothing holds back its reply. Counting to the last byte would race
/// with the client's next request, and overstate the peak.
struct InFlightGuard {
    shared: Arc<Shared>,
}

impl InFlightGuard {
    fn new(shared: &Arc<Shared>) -> Self {
        let mut log = shared.log();
        log.in_flight += 1;
        log.peak = log.peak.max(log.in_flight);
        Self { shared: Arc::clone(shared) }
    }

    async fn release_after(self, gate: Option<Gate>) {
        if let Some(gate) = gate {
            gate.wait_until_open().await;
        }
    }
}

impl Drop for InFlightGuard {
    fn drop(&mut self) {
        self.shared.log().in_flight -= 1;
    }
}

async fn handle(State(shared): State<Arc<Shared>>, http_request: Request) -> Response {
    let arrival = Instant::now();
    let in_flight = InFlightGuard::new(&shared);
    let (head, body) = http_request.into_parts();
    let Ok(bytes) = to_bytes(body, usize::MAX).await else {
        // The client went away while sending.
        return StatusCode::BAD_REQUEST.into_response();
    };
    if head.method == Method::GET && head.uri.path() == "/v1/models" {
        return Json(serde_json::json!({"data": [{"id": "scripted"}, {"id": "scripted-mini"}]}))
            .into_response();
    }
    let wire = if head.method == Method::POST { Wire::for_path(head.uri.path()) } else { None };
    let Some(wire) = wire else {
        let message = format!("Invalid URL ({} {})", head.method, head.uri.path());
        return shared.refuse(Wire::Chat, &HttpError::new(404, message));
    };
    let (request, serial) = match shared.accept(wire, &head, &bytes, arrival) {
        Ok(accepted) => accepted,
        Err(error) => return shared.refuse(wire, &error),
    };
    let owner = Arc::clone(&shared);
    let scripted = tokio::task::spawn_blocking(move || {
        let reply = (owner.script)(&request);
        (request, reply)
    });
    let (request, reply) = match scripted.await {
        Ok(both) => both,
        Err(error) => {
            return shared.refuse(wire, &HttpError::new(400, format!("the script failed: {error}")));
        }
    };

    let exchange = ImportedTurn { request: &request, reply: &reply, serial };
    if let (Some(thinking), Some(call)) = (&reply.thinking, exchange.first_call_key()) {
        shared.log().issued.record(&request, &call, thinking);
    }
    if let Some(delay) = reply.delay {
        tokio::time::sleep(delay).await;
    }
    match exchange.events() {
        Ok(events) => stream_response(&events, in_flight, reply.gate.clone()),
        Err(mut error) => {
            in_flight.release_after(reply.gate.clone()).await;
            error.retry_after = reply.retry_after;
            error_response(wire, &error)
        }
    }
}

fn error_response(wire: Wire, error: &HttpError) -> Response {
    let status = StatusCode::from_u16(error.status).expect("a scripted status has three digits");
    let mut response = (status, Json(wire.error_body(error))).into_response();
    if let Some(seconds) = error.retry_after {
        response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from(seconds));
    }
    response
}

fn stream_response(events: &[String], in_flight: InFlightGuard, gate: Option<Gate>) -> Response {
    let (first, rest) = events.split_at(events.len().min(1));
    let first = split_into_chunks(first);
    let rest = split_into_chunks(rest);
    let rest = stream::once(async move {
        in_flight.release_after(gate).await;
        stream::iter(rest)
    });
    let body = stream::iter(first).chain(rest.flatten()).map(Ok::<Vec<u8>, Infallible>);
    ([(header::CONTENT_TYPE, "text/event-stream")], Body::from_stream(body)).into_response()
}

/// Makes two HTTP chunks of each event, split inside its first multi-byte character or else in half.
fn split_into_chunks(events: &[String]) -> Vec<Vec<u8>> {
    let mut chunks = Vec::new();
    for event in events {
        let middle = event.bytes().position(|byte| !byte.is_ascii()).map_or(event.len() / 2, |lead| lead + 1);
        let (before, after) = event.as_bytes().split_at(middle);
        chunks.extend([before.to_vec(), after.to_vec()]);
    }
    chunks
}
