// The box in which a person writes to the team. A message starts a turn, or steers the one that is under way.

import { callApi, jsonObject, randomId } from "./api.js";
import { MAX_MEBIBYTES, encode, showFiles, takeFiles, withFreeName } from "./attachments.js";
import { liveTurn, scrollToEnd } from "./chat.js";
import { loadDraft, loadFiles, onDraftRemoved, saveDraft, saveFiles } from "./drafts.js";
import { controlsIn, isChanged, setText, switchToFields, switchToJson } from "./fields.js";
import { refresh, visit } from "./refresh.js";
import { choiceOf, dryRunOf, readInput, showTarget, textOf } from "./targets.js";
import { t } from "./words.js";

/** Safari ends a composition before it reports the Enter that ended it, and gives that key this code. */
const INPUT_METHOD_KEY = 229;

class Composer {
  /** @type {File[]} */
  files = [];
  isSending = false;

  /**
   * @param {HTMLFormElement} form
   * @param {HTMLElement} conversation
   */
  constructor(form, conversation) {
    this.form = form;
    this.person = conversation.dataset.person;
    this.path = location.pathname;
    this.stop = /** @type {HTMLButtonElement} */ (form.querySelector("[data-stop]"));
    /** It is missing until the thread has a message. @type {string | undefined} */
    this.savedThread = JSON.parse(conversation.dataset.thread || "null") ?? undefined;
    this.draft = loadDraft(this.draftName) ?? { thread: this.savedThread ?? randomId(), key: randomId(), values: {} };
  }

  get draftName() {
    return JSON.stringify([this.person, this.savedThread]);
  }

  /** @returns {[string, import("./fields.js").Control][]} Each control, with a name that outlasts a reload. */
  namedControls() {
    const parts = [...this.form.querySelectorAll(".target-form, .request-text, .actions")];
    return parts.flatMap((part) => controlsIn(part).map((control, index) => /** @type {[string, typeof control]} */ (
      [`${part.getAttribute("data-target") ?? part.className} ${index} ${control.closest("[data-key]")?.getAttribute("data-key")}`, control]
    )));
  }

  async restore() {
    for (const [name, control] of this.namedControls()) {
      const value = this.draft.values[name];
      if (value === undefined || (control instanceof HTMLSelectElement && ![...control.options].some((option) => option.value === value))) continue;
      if (control.name === "to" && new URLSearchParams(location.search).has("to")) continue;
      const fields = control.closest(".field[hidden]")?.parentElement;
      if (fields && !control.closest("[data-key]")) switchToJson(fields);
      if (typeof value === "string") setText(control, value);
      else if (control instanceof HTMLInputElement) control.checked = value;
    }
    showTarget(this.form);
    const saved = await loadFiles(this.draftName);
    this.showFiles([...saved, ...this.files]);
  }

  /** A changed message is another message, so it gets a new key. */
  changed() {
    const typed = this.namedControls().filter(([, control]) => isChanged(control));
    const values = Object.fromEntries(typed.map(([name, control]) => [name, control.type === "checkbox" ? control.matches(":checked") : control.value]));
    this.draft = { thread: this.draft.thread, key: randomId(), values };
    saveDraft(this.draftName, typed.length || this.files.length ? this.draft : undefined);
  }

  /** @param {File[]} files */
  showFiles(files) {
    this.files = files;
    const remove = (/** @type {File} */ file) => this.setFiles(this.files.filter((other) => other !== file));
    showFiles(/** @type {Element} */ (this.form.querySelector(".attached")), files, remove);
  }

  /** @param {File[]} files */
  setFiles(files) {
    this.showFiles(files);
    saveFiles(this.draftName, files);
    this.changed();
  }

  /** @param {File[]} added */
  addFiles(added) {
    const files = [...this.files];
    for (const file of added) files.push(withFreeName(file, files));
    const fits = files.reduce((sum, { size }) => sum + size, 0) <= MAX_MEBIBYTES * 2 ** 20;
    this.say(fits ? "" : t("The files of one message may have {limit} MiB in all.", { limit: String(MAX_MEBIBYTES) }));
    if (fits) this.setFiles(files);
  }

  /** @param {unknown} problem */
  say(problem) {
    this.form.querySelector("output.error")?.replaceChildren(problem instanceof Error ? problem.message : String(problem));
  }

  /** While a turn is under way, a message goes to its agent. */
  showState() {
    const turn = liveTurn();
    const isSteering = turn !== undefined && !("stopping" in turn.dataset);
    const choice = choiceOf(this.form);
    if (isSteering && choice.value !== turn.dataset.to && [...choice.options].some(({ value }) => value === turn.dataset.to)) {
      choice.value = turn.dataset.to ?? "";
      showTarget(this.form);
    }
    choice.disabled = isSteering;
    this.stop.hidden = !isSteering;
    textOf(this.form).placeholder = isSteering && "reads" in turn.dataset ? t("Write to steer the work") : t("Write to {name}", { name: choice.value });
  }

  async send() {
    const text = textOf(this.form);
    const isEmpty = !text.closest("[hidden]") && !text.value.trim() && !this.files.length;
    if (this.isSending || (isEmpty && (liveTurn() || choiceOf(this.form).selectedOptions[0].hasAttribute("data-needs-text")))) return;
    this.isSending = true;
    this.form.setAttribute("aria-busy", "true");
    const { thread, key } = this.draft;
    const sent = { text: text.value, files: this.files, values: new Map(controlsIn(this.form).map((control) => [control, control.value])) };
    try {
      const input = readInput(this.form, sent.files.length > 0);
      const to = JSON.stringify(choiceOf(this.form).value);
      const attachments = JSON.stringify(await Promise.all(sent.files.map(encode)));
      const body = jsonObject({ input, to, attachments, dry_run: String(dryRunOf(this.form).checked) });
      const { run } = await callApi(`/v1/threads/${encodeURIComponent(thread)}/messages`, { body, key });
      this.clear(sent, run);
    } catch (error) {
      this.say(error);
    }
    this.form.removeAttribute("aria-busy");
    this.isSending = false;
  }

  /**
   * Removes what was sent. What the person has added since then stays.
   * @param {{ text: string, files: File[], values: Map<import("./fields.js").Control, string> }} sent
   * @param {string} run
   */
  clear(sent, run) {
    const text = textOf(this.form);
    const later = text.value.startsWith(sent.text) ? text.value.slice(sent.text.length) : text.value;
    const to = choiceOf(this.form).value;
    const edited = [...sent.values].filter(([control, value]) => control !== text && control.value !== value).map(([control]) => ({ control, value: control.value }));
    dryRunOf(this.form).defaultChecked = dryRunOf(this.form).checked;
    this.form.reset();
    for (const { control, value } of edited) control.value = value;
    if (!edited.length) this.form.querySelectorAll(".fields").forEach(switchToFields);
    for (const option of choiceOf(this.form).options) option.defaultSelected = option.selected = option.value === to;
    for (const field of this.form.querySelectorAll("textarea")) setText(field, field === text ? later : field.value);
    saveDraft(this.draftName);
    saveFiles(this.draftName, []);
    const isNew = this.savedThread === undefined;
    this.savedThread = this.draft.thread;
    this.setFiles(this.files.filter((file) => !sent.files.includes(file)));
    this.say("");
    scrollToEnd();
    if (isNew) visit((this.path = `/chat/${run}`));
    else refresh();
  }

  async stopTurn() {
    this.stop.disabled = true;
    await callApi(`/v1/runs/${liveTurn()?.dataset.live}/cancel`).catch((error) => this.say(error));
    this.stop.disabled = false;
    refresh();
  }

  start() {
    const { form } = this;
    // On a phone, Enter is the only way to start a new line.
    const hasKeyboard = matchMedia("(hover: hover)").matches;
    form.addEventListener("input", ({ target }) => {
      if (target instanceof Element && target.matches("[type=file]")) return;
      this.changed();
      this.showState();
    });
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.send();
    });
    form.addEventListener("keydown", (event) => {
      if (!(event.target instanceof Element && event.target.matches(".request-text textarea, [data-kind=text] textarea"))) return;
      const isComposing = event.isComposing || event.keyCode === INPUT_METHOD_KEY;
      if (event.key !== "Enter" || event.shiftKey || isComposing || !(hasKeyboard || event.ctrlKey || event.metaKey)) return;
      event.preventDefault();
      if (!event.repeat) this.send();
    });
    this.stop.addEventListener("click", () => this.stopTurn());
    takeFiles(form, (files) => this.addFiles(files));
    document.addEventListener("updated", () => this.showState());
    addEventListener("popstate", () => location.pathname !== this.path && location.reload());
    // Another tab has sent this draft, so its thread is no longer a new one.
    onDraftRemoved((name) => {
      if (name === this.draftName && this.savedThread === undefined) this.draft = { ...this.draft, thread: randomId(), key: randomId() };
    });
    this.restore();
    if (hasKeyboard) textOf(form).focus();
  }
}

const form = document.getElementById("composer");
const conversation = document.getElementById("conversation");
if (form instanceof HTMLFormElement && conversation) new Composer(form, conversation).start();
