// Sends the forms that have `data-post` to the API: decisions on cards, a new run, a cancel, a retry and a deletion.

import { callApi, jsonObject, randomId } from "./api.js";
import { controlsIn, fieldError, isChanged, readFields, setText } from "./fields.js";
import { changeInPlace, pause } from "./pointer.js";
import { refresh, visit } from "./refresh.js";
import { choiceOf, dryRunOf, readInput } from "./targets.js";
import { t, translateMessage } from "./words.js";

/** @type {{ body: string, key: string } | undefined} */
let lastStart;

/**
 * @param {HTMLFormElement} form
 * @param {boolean} isDisabled
 */
function setDisabled(form, isDisabled) {
  for (const control of form.querySelectorAll("button, input, select, textarea")) control.toggleAttribute("disabled", isDisabled);
}

/**
 * Marks an inbox card as no longer open. It keeps its place and its size until the page is loaded again.
 * @param {HTMLFormElement} card
 * @param {string} outcome
 */
function closeCard(card, outcome) {
  card.classList.add("closed");
  setDisabled(card, true);
  card.querySelector(".outcome")?.replaceChildren(outcome);
}

/**
 * Closes a card that the server no longer lists, with the server's reason. The list has a limit, so the item may
 * still be open.
 * @param {HTMLFormElement} card
 */
async function closeIfDecided(card) {
  const response = await fetch(`/v1/inbox/${card.id.slice("item-".length)}`).catch(() => undefined);
  if (response?.status !== 404 && response?.status !== 409) return;
  const reply = await response.json().catch(() => undefined);
  if (reply && !card.matches(".closed")) closeCard(card, translateMessage(reply.error.message));
}

/**
 * The held writes that a person has unticked or edited, as JSON, or `undefined` if there are none.
 * @param {HTMLFormElement} card
 * @returns {string | undefined}
 */
function choicesOf(card) {
  const dropped = [];
  /** @type {Record<string, string | undefined>} */
  const edited = {};
  for (const write of card.querySelectorAll(/** @type {"li"} */ (".held"))) {
    const number = write.dataset.number ?? "";
    const fields = write.querySelector(".fields");
    if (!controlsIn(write)[0].matches(":checked")) dropped.push(number);
    else if (fields && controlsIn(fields).some(isChanged)) edited[number] = readFields(fields);
  }
  return dropped.length || Object.keys(edited).length ? jsonObject({ drop: `[${dropped}]`, edit: jsonObject(edited) }) : undefined;
}

/**
 * A card has one text besides its fields. It is the answer, the note or the reason, as the button decides.
 * @param {HTMLFormElement} card
 * @param {string} verb
 * @returns {string}
 */
function decisionOf(card, verb) {
  const fields = card.querySelector(".fields");
  const remark = card.querySelector(".remark");
  const text = remark ? controlsIn(remark)[0].value : "";
  const said = text.trim() ? JSON.stringify(text) : undefined;
  if (verb === "reject") return jsonObject({ reason: said });
  if (card.dataset.about === "changes") return jsonObject({ args: choicesOf(card), note: said });
  if (verb === "approve") return jsonObject({ args: fields && controlsIn(fields).some(isChanged) ? readFields(fields) : undefined, note: said });
  if (!remark) return jsonObject({ answer: fields ? readFields(fields) : undefined });
  if (!said && ["question", "failure"].includes(card.dataset.about ?? "")) throw fieldError(remark, t("this is needed."));
  return jsonObject({ answer: said ?? '""' });
}

/**
 * @param {HTMLFormElement} form
 * @param {string} verb The button's value.
 * @returns {string}
 */
function bodyOf(form, verb) {
  if (form.matches(".item")) return decisionOf(form, verb);
  const named = [...form.querySelectorAll(/** @type {"input"} */ ("input[name]:not([type=checkbox])"))].filter(({ value }) => value.trim());
  const members = Object.fromEntries(named.map(({ name, value }) => [name, JSON.stringify(value.trim())]));
  if (!("startsRun" in form.dataset)) return jsonObject(members);
  return jsonObject({ ...members, to: JSON.stringify(choiceOf(form).value), input: readInput(form, false), dry_run: String(dryRunOf(form).checked) });
}

/**
 * The same request gets the same key, so pressing Start again after a lost reply finds the first run.
 * @param {string} body
 * @returns {string}
 */
function idempotencyKey(body) {
  if (lastStart?.body !== body) lastStart = { body, key: randomId() };
  return lastStart.key;
}

/**
 * The form is usable again afterwards, unless it has closed a card or is opening another page.
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} button
 */
async function send(form, button) {
  const verb = button?.getAttribute("value") ?? "";
  const { post, method, then, startsRun } = form.dataset;
  const say = (/** @type {string} */ text) => changeInPlace(() => form.querySelector("output.error")?.replaceChildren(text));
  try {
    const body = bodyOf(form, verb);
    setDisabled(form, true);
    const reply = await callApi(post + verb, { method, body, key: startsRun === undefined ? undefined : idempotencyKey(body) });
    say("");
    if (startsRun) return location.assign(`/runs/${reply.run}`);
    if (then) return then.startsWith("?") ? visit(then) : location.assign(then);
    if (startsRun !== undefined) say(t("Run {id} has started.", { id: reply.run }));
    if (form.matches(".item")) closeCard(form, t("You chose “{choice}”.", { choice: button?.textContent ?? "" }));
    else if (button) pause(button);
    refresh();
  } catch (error) {
    say(error instanceof Error ? error.message : String(error));
  }
  setDisabled(form, form.matches(".closed"));
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!(form instanceof HTMLFormElement && form.dataset.post)) return;
  event.preventDefault();
  if (!form.dataset.confirm || confirm(form.dataset.confirm)) send(form, event.submitter);
});

document.addEventListener("unlisted", ({ target }) => {
  if (target instanceof HTMLFormElement && !target.matches(".closed")) closeIfDecided(target);
});

// Back can restore the New form as it was left: disabled, and with the key of the run that it started.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) lastStart = undefined;
  const form = document.querySelector("form[data-starts-run]");
  if (form instanceof HTMLFormElement) setDisabled(form, false);
});

// What is typed on a card outlasts a reload.
document.addEventListener("input", ({ target }) => {
  if (target instanceof HTMLTextAreaElement && target.name === "remark" && target.form) sessionStorage.setItem(target.form.id, target.value);
});
for (const remark of document.querySelectorAll(/** @type {"textarea"} */ (".item [name=remark]"))) {
  setText(remark, sessionStorage.getItem(remark.form?.id ?? "") ?? "");
}
