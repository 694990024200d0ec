// Holds a conversation through the official OpenAI SDK for Node, as client_openai.py does for Python.

import { createRequire } from "node:module";

const { OpenAI } = createRequire(`${process.env.PEER_NODE_MODULES}/`)("openai");

const [mode, ...turns] = process.argv.slice(2);
const client = new OpenAI();
const models = (await client.models.list()).data.map((model) => model.id);

function complete(messages) {
  const request = { model: models[0], messages };
  if (mode === "whole") return client.chat.completions.create(request);
  return client.chat.completions.stream({ ...request, stream_options: { include_usage: true } }).finalChatCompletion();
}

const messages = [];
const replies = [];
const tokens = [];
for (const turn of turns) {
  messages.push({ role: "user", content: turn });
  const completion = await complete(messages);
  messages.push(completion.choices[0].message);
  replies.push(completion.choices[0].message.content);
  tokens.push(completion.usage.total_tokens);
}

const code = await complete([{ role: "user", content: "fail" }]).then(
  () => null,
  (error) => error.code,
);
console.log(JSON.stringify({ models, replies, tokens, code }));
