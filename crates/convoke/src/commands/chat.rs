//! `chat`: a conversation with an agent or workflow, in a terminal or through a pipe.
//!
//! `conversation` is the loop. It talks to the team through `backend`, which is `local` or `remote`, and to the user
//! through `screen`, which is `editor` on a terminal. `turn` decides what is shown of a run.

mod backend;
mod completion;
mod conversation;
mod editor;
mod history;
mod local;
mod markdown;
mod remote;
mod screen;
mod slash;
mod turn;
mod wrap;

use crate::arguments::ChatArgs;
use crate::commands::remote::client::Client;
use crate::context::CommandContext;
use crate::exit::{CommandError, CommandResult, ExitCode};
use backend::{Backend, Update};
use conversation::Conversation;
use local::LocalBackend;
use remote::RemoteBackend;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

pub(crate) async fn chat(context: &CommandContext, args: ChatArgs) -> CommandResult<ExitCode> {
    let (sender, updates) = unbounded_channel();
    let local = LocalBackend::open(context, &args, sender).await?;
    hold_conversation(context, args, Backend::Local(local), updates).await
}

pub(super) async fn chat_with_server(
    context: &CommandContext,
    client: &Client,
    args: ChatArgs,
) -> CommandResult<ExitCode> {
    if args.model.is_some() {
        return Err(CommandError::usage(
            "a server chooses its own models. Give `--model` to `convoke serve`",
        ));
    }
    let (sender, updates) = unbounded_channel();
    hold_conversation(context, args, Backend::Remote(RemoteBackend::new(client, sender)), updates).await
}

/// Runs the chat loop beside the follower of its runs, so that neither holds the other up.
async fn hold_conversation(
    context: &CommandContext,
    args: ChatArgs,
    backend: Backend<'_>,
    updates: UnboundedReceiver<Update>,
) -> CommandResult<ExitCode> {
    let (to_follow, runs) = unbounded_channel();
    let talk = async {
        let result = match Conversation::open(context, args, &backend, updates, to_follow) {
            Ok(conversation) => Box::pin(conversation.run()).await,
            Err(error) => Err(error),
        };
        backend.stop();
        result
    };
    let (result, ()) = tokio::join!(talk, Box::pin(backend.follow_runs(runs)));
    backend.close().await;
    result
}
