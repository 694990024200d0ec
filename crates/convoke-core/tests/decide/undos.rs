//! Undoing the steps of nested workflows, and what a retry repeats afterwards.

use crate::harness::Harness;

const NESTED: &str = "
    entry: outer
    workflows:
      outer:
        steps:
          charge: {agent: middle, task: Go.}
          ship: {needs: [charge], tool: shop.flaky, args: {mend: false}}
      middle: {steps: {bill: {agent: inner, task: Go.}}}
      inner:
        steps:
          note: {tool: shop.pay, args: {amount: 1}}
          pay: {needs: [note], tool: shop.pay, args: {amount: 5}, undo: {tool: shop.pay, args: {amount: '{{ 0 - output.done }}'}}}";

#[test]
fn a_failure_undoes_an_inner_workflows_steps_and_a_retry_repeats_only_those() {
    let mut harness = Harness::without_model(NESTED);
    harness.run().failed();
    assert_eq!(harness.shop.paid, ["1", "5", "-5"]);
    harness.shop.is_repaired = true;
    harness.retry().completed();
    assert_eq!(harness.shop.paid, ["1", "5", "-5", "5"]);
}

#[test]
fn an_automatic_retry_repeats_an_inner_step_that_it_has_just_undone() {
    let mut harness = Harness::without_model(NESTED);
    harness.edit(
        "entry: outer\nworkflows:",
        "entry: top\nworkflows:\n  top: {steps: {all: {agent: outer, task: Go., retries: 1}}}",
    );
    harness.edit("mend: false", "mend: true");
    harness.run().completed();
    assert_eq!(harness.shop.paid, ["1", "5", "-5", "5"]);
}

#[test]
fn an_outer_steps_own_undo_is_the_only_one() {
    let mut harness = Harness::without_model(NESTED);
    harness.edit("middle, task: Go.", "middle, task: Go., undo: {tool: shop.pay, args: {amount: -6}}");
    harness.run().failed();
    assert_eq!(harness.shop.paid, ["1", "5", "-6"]);
}
