// Follows the journal and the live text of the unfinished run that a run's page shows.

import { refresh } from "./refresh.js";

/** @type {EventSource | undefined} */
let events;

/** @type {(task: string) => Element | null} */
const streamOf = (task) => document.querySelector(`.stream[data-task="${CSS.escape(task)}"]`);

// A browser has few connections, so a hidden tab holds none.
document.addEventListener("updated", () => {
  const { run, after } = document.querySelector("main")?.dataset ?? {};
  if (document.hidden || !run || events?.readyState === EventSource.CLOSED) {
    events?.close();
    events = undefined;
  }
  if (document.hidden || !run || events) return;
  events = new EventSource(`/v1/runs/${run}/events?text=true&after=${after}`);
  events.addEventListener("message", refresh);
  events.addEventListener("text", (event) => {
    const { task, text } = JSON.parse(event.data);
    streamOf(task)?.append(text);
  });
  for (const name of ["reply_started", "reply_withdrawn"]) {
    events.addEventListener(name, (event) => streamOf(JSON.parse(event.data).task)?.replaceChildren());
  }
});
