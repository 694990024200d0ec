//! Tests of `decide`, as events in and effects out. They start no process, open no store and read no clock.

mod agents;
mod approvals;
mod budgets;
mod harness;
mod model;
mod plans;
mod reviews;
mod shop;
mod undos;
mod workflows;

#[track_caller]
fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}
