// Asks about each text again and again, until its input closes. It prints each new answer as a line of JSON.
import { readFileSync } from "node:fs";
import createClient from "openapi-fetch";
import type { paths } from "./gatecal.js";

const client = createClient<paths>({ baseUrl: process.argv[2] });
const texts: string[] = JSON.parse(readFileSync("texts.json", "utf8"));
const printed = new Set<string>();
let goesOn = true;
process.stdin.resume().on("end", () => (goesOn = false));

async function keepAsking(start: number) {
  for (let turn = start; goesOn; turn += 4) {
    const text = texts[turn % texts.length];
    const { data, error } = await client.POST("/v1/gates/{gate}/ask", { params: { path: { gate: "g" } }, body: { text } });
    if (!data || !("action" in data)) throw new Error(error?.error);
    const line = JSON.stringify({ text, record: data.record, action: data.action, answer: data.answer });
    if (!printed.has(line)) console.log(line);
    printed.add(line);
  }
}

await Promise.all([0, 1, 2, 3].map(keepAsking));
