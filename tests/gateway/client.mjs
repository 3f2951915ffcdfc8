// Makes each kind of call twice, and prints the pairs of results.
import OpenAI from "openai";

const client = new OpenAI({ baseURL: process.argv[2], apiKey: "stand-in" });
const settings = { model: "gpt-4o", temperature: 0 };
const chat = (content) => ({ ...settings, messages: [{ role: "user", content }] });
const responses = (input) => ({ ...settings, input, store: false });

async function textOf(stream, pick) {
  let text = "";
  for await (const chunk of await stream) text += pick(chunk) ?? "";
  return text;
}

const calls = {
  chat: (prompt) => client.chat.completions.create(chat(prompt)),
  chatStream: (prompt) =>
    textOf(
      client.chat.completions.create({ ...chat(prompt), stream: true }),
      (chunk) => chunk.choices[0]?.delta.content,
    ),
  chatHelper: (prompt) => client.chat.completions.stream(chat(prompt)).finalChatCompletion(),
  responses: (prompt) => client.responses.create(responses(prompt)),
  responsesStream: (prompt) =>
    textOf(client.responses.create({ ...responses(prompt), stream: true }), (event) => event.delta),
  responsesHelper: (prompt) => client.responses.stream(responses(prompt)).finalResponse(),
};

const pairs = {};
for (const [name, call] of Object.entries(calls)) pairs[name] = [await call(name), await call(name)];
console.log(JSON.stringify(pairs));
