"""A multi-turn, tool-using script on the three official SDKs. It knows nothing of relay-async."""

import sys

import anthropic
import openai
from google import genai

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOL = {"name": "weather", "parameters": SCHEMA}


def chat(client, question):
    asked = {"model": "gpt-4o", "tools": [{"type": "function", "function": TOOL}]}
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}]
    message = client.chat.completions.create(messages=messages, **asked).choices[0].message
    call = message.tool_calls[0]
    yield f"{call.id} {call.function.arguments}"
    messages += [message, {"role": "tool", "tool_call_id": call.id, "content": "sunny"}]
    for _ in range(2):  # Two samples of one request.
        stream = client.chat.completions.create(messages=messages, stream=True, **asked)
        yield "".join(chunk.choices[0].delta.content or "" for chunk in stream)


def responses(client, question):
    tools = [{"type": "function", **TOOL}]
    with client.responses.stream(model="gpt-4o", input=question, tools=tools) as stream:
        response = stream.get_final_response()
    call = response.output[0]
    yield f"{response.id} {call.arguments}"
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "sunny"}
    for turn in [result], "And tomorrow?", "And tomorrow?":
        response = client.responses.create(
            model="gpt-4o", input=turn, previous_response_id=response.id
        )
        yield f"{response.id} {response.output_text}"


def messages(client, question):
    tools = [{"name": "weather", "input_schema": SCHEMA}]
    asked = {"model": "claude-sonnet-5", "max_tokens": 64, "tools": tools}
    history = [{"role": "user", "content": question}]
    with client.messages.stream(messages=history, **asked) as stream:
        message = stream.get_final_message()
    call = message.content[0]
    yield f"{call.id} {call.input}"
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "sunny"}
    history += [
        {"role": "assistant", "content": message.content},
        {"role": "user", "content": [result]},
    ]
    yield client.messages.create(messages=history, **asked).content[0].text


def gemini(client, question):
    session = client.chats.create(
        model="gemini-2.5-flash", config={"tools": [{"function_declarations": [TOOL]}]}
    )
    yield str(session.send_message(question).function_calls[0].args)
    result = genai.types.Part.from_function_response(name="weather", response={"sky": "sunny"})
    yield "".join(chunk.text or "" for chunk in session.send_message_stream(result))


def converse(question, wrap=lambda client: client):
    with wrap(openai.OpenAI()) as client:
        yield from chat(client, question)
        yield from responses(client, question)
    with wrap(anthropic.Anthropic()) as client:
        yield from messages(client, question)
    with wrap(genai.Client()) as client:
        yield from gemini(client, question)


if __name__ == "__main__":
    print(*converse(sys.argv[1]), sep="\n")
