//! A Temporal worker, which takes workflow tasks and activities from one task queue.

use crate::Temporal;
use crate::error::describe_cause;
use crate::workflow::{Activities, ConvokeRun};
use convoke_runtime::SchedulerContext;
use std::error::Error;
use std::time::Duration;
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::{Runtime, Worker, WorkerOptions};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

const RESTART_PAUSE: Duration = Duration::from_secs(2);

/// Starts the worker on its own thread, and restarts it if it fails. It takes no new runs once the process
/// begins to drain. The returned channel closes when the runs that it has taken are reported to Temporal.
pub(crate) fn start(temporal: Temporal, queue: String, handover: &SchedulerContext) -> oneshot::Receiver<()> {
    let (working, stopped) = oneshot::channel();
    let slots = handover.slots;
    let advance = handover.advance.clone();
    let draining = handover.draining.clone();
    // Workflows cannot move between threads.
    let thread = std::thread::Builder::new().name("temporal".into()).spawn(move || {
        let _working = working;
        let mut last_logged = String::new();
        while !draining.is_cancelled() {
            if let Err(error) =
                run_worker(&temporal, &queue, slots, Activities { advance: advance.clone() }, &draining)
            {
                let error = describe_cause(&*error);
                if error != last_logged {
                    tracing::error!(error, "Temporal's worker has failed, and is started again");
                }
                last_logged = error;
                std::thread::sleep(RESTART_PAUSE);
            }
        }
    });
    if let Err(error) = thread {
        tracing::error!(%error, "Temporal's worker cannot be started");
        handover.draining.cancel();
    }
    stopped
}

/// Blocks until the worker has drained or failed.
fn run_worker(
    temporal: &Temporal,
    queue: &str,
    slots: usize,
    activities: Activities,
    draining: &CancellationToken,
) -> Result<(), Box<dyn Error>> {
    let fixed = FixedSizeSlotSupplier::new;
    let tuner = TunerHolder::builder()
        .activity_task_slot_supplier(fixed(slots))
        .workflow_task_slot_supplier(fixed(32))
        .local_activity_task_slot_supplier(fixed(1))
        .nexus_task_slot_supplier(fixed(1));
    // Workflows are not cached, so none sticks to a worker that has died. Replaying a history is cheap, since
    // each has only a few events.
    let options = WorkerOptions::new(queue)
        .tuner(tuner.build())
        .max_cached_workflows(0)
        .register_activities(activities)
        .register_workflow::<ConvokeRun>()?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let runtime = Runtime::from_current_tokio(Default::default())?;
        // Each attempt needs a new client. A failed worker stays registered with its client, which then accepts
        // no other worker for the queue.
        let client = temporal.connect().await?;
        let mut worker = Worker::new(&runtime, client, options.build())?;
        let shut_down = worker.shutdown_handle();
        let drain = async {
            draining.cancelled().await;
            shut_down();
            std::future::pending().await
        };
        tokio::select! {
            ended = worker.run() => Ok(ended?),
            never = drain => never,
        }
    })
}
