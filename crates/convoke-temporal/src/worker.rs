//! Taking workflow tasks and activities from one task queue.

use crate::workflow::{Activities, ConvokeRun, HEARTBEAT};
use crate::{Temporal, cause};
use convoke_runtime::Handover;
use std::error::Error;
use std::time::Duration;
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::{Runtime, Worker, WorkerOptions};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

const PAUSE: Duration = Duration::from_secs(2);

/// It takes no more once the drain begins. The result is dropped when the runs that it has are reported.
pub(crate) fn start(temporal: Temporal, queue: String, handover: &Handover) -> oneshot::Receiver<()> {
    let ((working, done), slots) = (oneshot::channel(), handover.slots);
    let (advance, draining) = (handover.advance.clone(), handover.draining.clone());
    // Workflows cannot move between threads, and here a busy executor does not delay a heartbeat.
    let thread = std::thread::Builder::new().name("temporal".into()).spawn(move || {
        let _working = working;
        let mut logged = String::new();
        while !draining.is_cancelled() {
            if let Err(error) =
                work(&temporal, &queue, slots, Activities { advance: advance.clone() }, &draining)
            {
                let error = cause(&*error);
                if error != logged {
                    tracing::error!(error, "Temporal's worker has failed, and is started again");
                }
                logged = error;
                std::thread::sleep(PAUSE);
            }
        }
    });
    if let Err(error) = thread {
        tracing::error!(%error, "Temporal's worker cannot be started");
        handover.draining.cancel();
    }
    done
}

fn work(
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
    // A history is a few events. With none cached, no workflow sticks to a worker that has died.
    let options = WorkerOptions::new(queue)
        .tuner(tuner.build())
        .max_cached_workflows(0)
        .max_heartbeat_throttle_interval(HEARTBEAT)
        .register_activities(activities)
        .register_workflow::<ConvokeRun>()?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let runtime = Runtime::from_current_tokio(Default::default())?;
        // A worker that has failed stays registered with its client, which then takes no other for the queue.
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
