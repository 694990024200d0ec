// A Chat Completions server on loopback, which prints its base URL. It speaks just enough HTTP/1.1 over bare
// sockets, since it shares the cores with whatever is being measured.
//
// The user messages pick the reply:
//   SLEEP ms   "done", after that long
//   PLAN       a call to `plan`, with the plan in the settings
//   LOOP n     a call to `echo` until there are n tool results, and then "done"
//
// `POST /settings` replaces the settings and clears the counts. `GET /counts` gives the counts.
import { createServer } from "node:net";

/** @typedef {{role: string, content?: string | {text?: string}[] | null}} Message */
/** @typedef {{model: string, stream?: boolean, messages: Message[], tools?: {function: {name: string}}[]}} Chat */
/** @typedef {{role: string, content: string | null, tool_calls?: object[]}} Reply */
/**
 * @typedef {object} Settings
 * @property {number} [latency_ms] How long a reply takes.
 * @property {number} [gather] No reply leaves until this many requests have been in flight together, or none
 *   has come for a minute.
 * @property {object} [plan] The arguments for `plan`.
 */

const ECHOED = "0123456789".repeat(20);
const DONE = { role: "assistant", content: "done" };

const noCounts = () => ({ calls: 0, most_in_flight: 0, first_bytes: 0, first_request: "", fault: "" });
let counts = noCounts();
/** @type {Settings} */
let settings = {};
let inFlight = 0;
/** @type {(() => void)[]} */
const held = [];
/** @type {NodeJS.Timeout | undefined} */
let patience;

function stopGathering() {
  settings.gather = 0;
  held.splice(0).forEach((send) => send());
}

/** @param {Message | undefined} message */
function text(message) {
  const content = message?.content ?? "";
  return typeof content === "string" ? content : content.map((part) => part.text ?? "").join("");
}

/** @param {Chat} chat @param {string} suffix @param {object | undefined} args @returns {Reply} */
function call(chat, suffix, args) {
  const name = chat.tools?.find((tool) => tool.function.name.endsWith(suffix))?.function.name;
  if (!name) throw new Error(`no tool's name ends in "${suffix}"`);
  const id = `call_${chat.messages.length}`;
  const called = { index: 0, id, type: "function", function: { name, arguments: JSON.stringify(args) } };
  return { role: "assistant", content: null, tool_calls: [called] };
}

/** @param {Chat} chat @returns {[Reply, number]} The reply, and its delay in milliseconds. */
function decide(chat) {
  const prompt = chat.messages.filter((message) => message.role === "user").map(text).join("\n");
  const results = chat.messages.filter((message) => message.role === "tool");
  const latency = settings.latency_ms ?? 0;
  const sleep = /SLEEP (\d+)/.exec(prompt);
  if (sleep) return [DONE, Number(sleep[1])];
  const last = text(results.at(-1));
  if (prompt.includes("PLAN")) {
    if (results.length) throw new Error(`the plan came back: ${last.slice(0, 300)}`);
    return [call(chat, "plan", settings.plan), latency];
  }
  const loop = /LOOP (\d+)/.exec(prompt);
  if (!loop) throw new Error(`an unknown prompt: ${prompt.slice(0, 300)}`);
  if (results.length && !last.includes(ECHOED)) throw new Error(`not an echo: ${last.slice(0, 300)}`);
  return [results.length < Number(loop[1]) ? call(chat, "echo", { text: ECHOED }) : DONE, latency];
}

/** @param {string} status @param {string} type @param {string} body */
const response = (status, type, body) =>
  `HTTP/1.1 ${status}\r\ncontent-type: ${type}\r\ncontent-length: ${Buffer.byteLength(body)}\r\n\r\n${body}`;

/** @param {object} value */
const json = (value, status = "200 OK") => response(status, "application/json", JSON.stringify(value));

/** @param {Chat} chat @param {Reply} message @param {number} bytes The request's size. */
function completion(chat, message, bytes) {
  const finish_reason = message.tool_calls ? "tool_calls" : "stop";
  const [input, output] = [bytes >> 2, JSON.stringify(message).length >> 2];
  const usage = { prompt_tokens: input, completion_tokens: output, total_tokens: input + output };
  const head = { id: `chatcmpl-${chat.messages.length}`, created: 1, model: chat.model };
  if (!chat.stream) {
    return json({ ...head, object: "chat.completion", choices: [{ index: 0, message, finish_reason }], usage });
  }
  const opening = `data: ${JSON.stringify(head).slice(0, -1)},"object":"chat.completion.chunk","choices":`;
  const events =
    `${opening}[{"index":0,"delta":${JSON.stringify(message)},"finish_reason":null}]}\n\n` +
    `${opening}[{"index":0,"delta":{},"finish_reason":"${finish_reason}"}]}\n\n` +
    `${opening}[],"usage":${JSON.stringify(usage)}}\n\ndata: [DONE]\n\n`;
  return response("200 OK", "text/event-stream", events);
}

/** @param {import("node:net").Socket} socket @param {Buffer} body */
function complete(socket, body) {
  const request = body.toString();
  if (counts.calls++ === 0) Object.assign(counts, { first_bytes: body.length, first_request: request });
  /** @type {Chat} */
  const chat = JSON.parse(request);
  const [message, delay] = decide(chat);
  const reply = completion(chat, message, body.length);
  const send = () => {
    if (settings.gather) return void held.push(send);
    inFlight--;
    socket.write(reply);
  };
  counts.most_in_flight = Math.max(counts.most_in_flight, ++inFlight);
  if (settings.gather) {
    clearTimeout(patience);
    if (inFlight < settings.gather) patience = setTimeout(stopGathering, 60_000);
    else stopGathering();
  }
  if (delay) setTimeout(send, delay);
  else send();
}

/** @param {import("node:net").Socket} socket @param {string} head @param {Buffer} body */
function answer(socket, head, body) {
  try {
    if (head.startsWith("POST /v1/chat/completions ")) return complete(socket, body);
    if (head.startsWith("POST /settings ")) [settings, counts] = [JSON.parse(body.toString()), noCounts()];
    else if (!head.startsWith("GET /counts ")) throw new Error(`no such route: ${head.split("\r")[0]}`);
    socket.write(json(counts));
  } catch (error) {
    counts.fault ||= String(error);
    socket.write(json({ error: { message: String(error) } }, "400 Bad Request"));
  }
}

const server = createServer({ noDelay: true }, (socket) => {
  /** @type {Buffer} */
  let unread = Buffer.alloc(0);
  socket.on("error", () => socket.destroy());
  socket.on("data", (chunk) => {
    unread = unread.length ? Buffer.concat([unread, chunk]) : chunk;
    for (let end; (end = unread.indexOf("\r\n\r\n")) >= 0; ) {
      const head = unread.toString("latin1", 0, end);
      const next = end + 4 + Number(/\ncontent-length: *(\d+)/i.exec(head)?.[1] ?? 0);
      if (unread.length < next) return;
      answer(socket, head, unread.subarray(end + 4, next));
      unread = unread.subarray(next);
    }
  });
});
server.listen({ host: "127.0.0.1", port: 0, backlog: 65535 }, () => {
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  console.log(`http://127.0.0.1:${port}/v1`);
});
