//! Workflows: conditions, templates and locks.

use crate::assert_contains;
use crate::harness::Harness;
use convoke_core::FailureKind;
use serde_json::json;

const FULFIL: &str = r#"
    workflows:
      fulfil:
        input: {type: object, required: [id]}
        steps:
          order: {tool: shop.get_order, args: {id: "{{ input.id }}"}}
          stock: {needs: [order], when: steps.order.status == "paid", for_each: steps.order.skus, tool: shop.get_stock, args: {sku: "{{ item }}"}}
          ship: {needs: [stock], when: "steps.stock | selectattr('available', 'eq', 0) | list | length == 0", tool: shop.pay, args: {amount: 1}}
          log: {after: [ship], tool: shop.echo, args: {value: "stock {{ states.stock }}, ship {{ states.ship }}"}}
        result: {stock: "{{ steps.stock }}", log: "{{ steps.log }}"}"#;

#[test]
fn conditions_skip_steps_and_after_rejoins_them() {
    let mut harness = Harness::without_model(FULFIL);
    let stock = json!([{"sku": "X1", "available": 25}, {"sku": "Y2", "available": 0}]);
    assert_eq!(
        harness.run_with(json!({"id": "A1"})).completed(),
        json!({"stock": stock, "log": "stock completed, ship skipped"})
    );
    assert_eq!(
        harness.run_with(json!({"id": "A2"})).completed(),
        json!({"stock": null, "log": "stock skipped, ship skipped"})
    );
    assert_eq!(harness.shop.call_count("get_stock"), 2);
    assert!(harness.shop.paid.is_empty());
    assert_eq!(
        harness.run_with(json!({"id": "A9"})).failed().message,
        "step `order` failed: shop.get_order: no: 'A9'"
    );
}

#[test]
fn a_condition_never_fails_open() {
    for when in [
        "steps.a.statsu != 'unpaid'",
        "not steps.a.nothing",
        "steps.a.skus | rejectattr('stock') | list | length < 9",
    ] {
        let mut harness = Harness::without_model(&format!(
            "workflows: {{w: {{steps: {{a: {{tool: shop.get_order, args: {{id: A1}}}}, b: {{needs: [a], \
             when: \"{when}\", tool: shop.pay, args: {{amount: 1}}}}}}}}}}"
        ));
        assert_eq!(harness.run().failed().kind, FailureKind::Template, "{when}");
        assert!(harness.shop.paid.is_empty());
    }
}

#[test]
fn data_is_never_rendered_again() {
    let mut harness = Harness::without_model(
        "workflows: {w: {steps: {a: {tool: shop.echo, args: {value: '<{{ input }}>'}}, b: {needs: [a], \
         tool: shop.echo, args: {value: '{{ steps.a }}'}}}}}",
    );
    assert_eq!(
        harness.run_with("{{ 6 * 7 }} {% x %} ${MOCK}".into()).completed(),
        "<{{ 6 * 7 }} {% x %} ${MOCK}>"
    );
}

#[test]
fn asking_for_an_ancestors_lock_is_an_error() {
    let mut harness = Harness::without_model(
        "entry: outer\
         \nworkflows: {outer: {steps: {a: {lock: l, agent: inner}}}, inner: {steps: {b: {lock: l, tool: \
         shop.echo}}}}",
    );
    assert_contains(
        &harness.run().failed().message,
        &["the lock `l` is held by a step that this one is part of"],
    );
}
