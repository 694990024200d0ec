//! What an agent's model is shown and offered in one turn: its prompt, its tools and its view of the inputs.

pub(crate) mod cited;
pub(crate) mod context;
pub(crate) mod grounding;
pub(crate) mod loaded_skills;
pub(crate) mod prompt_builder;
pub(crate) mod thread;
pub(crate) mod view;
pub(crate) mod window;
