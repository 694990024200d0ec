// Reads a JSON list of texts on stdin, and prints each one's o200k_base tokens: `node encode.mjs FOLDER`.
// FOLDER is where gpt-tokenizer is installed.
import { createRequire } from "node:module";
import { join } from "node:path";
import { json } from "node:stream/consumers";

/** @type {{encode: (text: string) => number[]}} */
const { encode } = createRequire(join(process.argv[2], "package.json"))("gpt-tokenizer/encoding/o200k_base");
const texts = /** @type {string[]} */ (await json(process.stdin));
console.log(JSON.stringify(texts.map((text) => encode(text))));
