// Asks each question in one form and then in the other, and prints what X-Gatecal and the reply say.
import OpenAI from "openai";

const client = new OpenAI({ baseURL: process.argv[2] });
const seen = [];
for (const [country, stream] of JSON.parse(process.argv[3])) {
  const messages = [{ role: "user", content: `What is the capital of ${country}?` }];
  const { data, response } = await client.chat.completions.create({ model: "small", messages, stream }).withResponse();
  let text = stream ? "" : data.choices[0].message.content;
  for await (const chunk of stream ? data : []) text += chunk.choices[0]?.delta.content ?? "";
  seen.push([response.headers.get("x-gatecal"), text]);
}
console.log(JSON.stringify(seen));
