//! What Convoke itself says in notices and in chats, in English and Chinese.

use convoke_core::data::text::escape_controls;
use convoke_core::data::value::to_pretty_text;
use convoke_core::journal::inbox::InboxRequest;
use convoke_spec::outreach::Language;

/// Formats the English or the Chinese text.
macro_rules! say {
    ($language:expr, $english:literal, $chinese:literal) => {
        match $language {
            convoke_spec::outreach::Language::En => format!($english),
            convoke_spec::outreach::Language::Zh => format!($chinese),
        }
    };
}
pub(super) use say;

/// What an inbox item asks.
pub(super) struct Question {
    pub(super) heading: String,
    /// All that a decision would be about, with no hidden characters.
    pub(super) details: String,
}

pub(super) fn question(language: Language, agent: &str, ask: &InboxRequest) -> Question {
    let (heading, details) = match ask {
        InboxRequest::Call { tool, args, .. } => {
            (say!(language, "{agent} asks to call {tool}", "{agent} 请求调用 {tool}"), format!("{args:#}"))
        }
        InboxRequest::Start { name, text, args, .. } => {
            let parts: Vec<_> =
                text.iter().cloned().chain(args.iter().map(|args| format!("{args:#}"))).collect();
            (say!(language, "Start {name}?", "是否启动 {name}？"), parts.join("\n"))
        }
        InboxRequest::Changes(changes) => {
            let count = changes.writes.len();
            let heading = if changes.changed.is_empty() {
                say!(
                    language,
                    "{agent} asks to send these changes ({count})",
                    "{agent} 请求执行以下变更（{count} 项）"
                )
            } else {
                say!(
                    language,
                    "What {agent} read has changed since. Send these changes all the same? ({count})",
                    "{agent} 读取的数据已变化。仍要执行以下变更吗？（{count} 项）"
                )
            };
            (heading, changes.details())
        }
        InboxRequest::Review { output, .. } => (
            say!(language, "Accept this work by {agent}?", "是否接受 {agent} 的这项成果？"),
            to_pretty_text(output),
        ),
        InboxRequest::Failure { error, .. } => (
            say!(language, "{agent} has failed, and waits for a decision", "{agent} 执行失败，等待处理"),
            error.message.clone(),
        ),
        InboxRequest::Undo { step, error } => {
            (say!(language, "The undo of {step} has failed", "撤销 {step} 失败"), error.clone())
        }
        InboxRequest::Question { question } => {
            (say!(language, "{agent} has a question", "{agent} 有一个问题"), question.clone())
        }
        InboxRequest::Remote { question } => {
            (say!(language, "{agent} asks for approval", "{agent} 请求审批"), question.clone())
        }
        InboxRequest::Form { tool, question, .. } => {
            (say!(language, "{tool} has a question", "{tool} 有一个问题"), question.clone())
        }
        InboxRequest::Uncertain { tool, args, .. } => (
            say!(
                language,
                "{tool} was sent, and may or may not have happened",
                "{tool} 已发出，但不确定是否已执行"
            ),
            format!("{args:#}"),
        ),
    };
    Question { heading, details: escape_controls(&details) }
}

/// Who asks, for a task of this agent. A tool step has no agent of its own.
pub(super) fn asker<'a>(run: &'a convoke_store::Run, agent: &'a str) -> &'a str {
    if convoke_core::data::text::is_name(agent) { agent } else { &run.to }
}
