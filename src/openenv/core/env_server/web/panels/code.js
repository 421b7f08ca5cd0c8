// The Python that plays this episode again.

import { element } from "../dom.js";
import { python } from "../literals.js";
import { BASE_URL } from "../wire/server.js";

const RESERVED = new Set(
  `False None True and as assert async await break class continue def del elif else except finally
  for from global if import in is lambda nonlocal not or pass raise return try while with
  yield`.split(/\s+/),
);
const TOKENS =
  /(b?"(?:[^"\\]|\\.)*")|\b(from|import|with|as|for|if|in|None|True|False)\b|\b(\d[\d.]*)/g;
const TOKEN_CLASSES = ["text", "keyword", "number"];
const LINE_LENGTH = 46;
// Colouring more characters than this would make live play stutter.
const MAX_COLOURED = 4000;
const PLAY = `total = 0
for step, action in enumerate(actions, 1):
    result = env.step(action)
    if reward := result.reward:
        total += reward
        print(f"Step {step}: reward {reward}")
print(f"Return {total} in {len(actions)} steps")`;
const PLAY_SEVERAL = `totals = Counter()
for action in actions:
    result = env.step(action)
    parts = result.observation["agents"]
    for agent, part in parts.items():
        totals[agent] += part["reward"]
print(f"Return {dict(totals)} in {len(actions)} steps")`;

/** With `several` agents, the script prints a return for each. */
export function pythonCode(episode, needsToken, several) {
  const earlier = [];
  for (let one = episode?.earlier; one; one = one.earlier) earlier.unshift(one);
  const client = [
    `base_url=${python(BASE_URL.href.replace(/\/$/, ""))}`,
    ...(needsToken ? ['token=os.environ["OPENENV_TOKEN"]'] : []),
    "arrays=True",
  ];
  const body = [
    ...earlier.flatMap((one) => [
      ...opening(one),
      "for action in actions:",
      "    env.step(action)",
      "",
    ]),
    ...opening(episode ?? { options: null, steps: [] }),
    ...(several ? PLAY_SEVERAL : PLAY).split("\n"),
  ];
  const imports = [needsToken && "import os", several && "from collections import Counter"];
  return [
    ...(needsToken || several ? [...imports.filter(Boolean), ""] : []),
    "from openenv.core import GenericEnvClient",
    "",
    ...call("client = GenericEnvClient", client),
    "with client.sync() as env:",
    ...body.map((line) => line && `    ${line}`),
    "",
  ].join("\n");
}

function opening({ options, steps }) {
  return [
    ...(options ? call("result = env.reset", Object.entries(options).map(keyword)) : []),
    ...(steps.length ? ["actions = [", ...actionLines(steps), "]"] : ["actions = []"]),
  ];
}

function keyword([name, value]) {
  const plain = /^[A-Za-z_]\w*$/.test(name) && !RESERVED.has(name);
  return plain ? `${name}=${python(value)}` : `**${python({ [name]: value })}`;
}

function call(start, parameters) {
  const line = `${start}(${parameters.join(", ")})`;
  if (line.length <= LINE_LENGTH) return [line];
  return [`${start}(`, ...parameters.map((parameter) => `    ${parameter},`), ")"];
}

/** A held key repeats one action for many steps, which takes one line. */
function actionLines(steps) {
  const runs = [];
  for (const { code } of steps) {
    if (runs.at(-1)?.code === code) runs.at(-1).count += 1;
    else runs.push({ code, count: 1 });
  }
  return runs.map(({ code, count }) => `    ${count === 1 ? code : `*[${code}] * ${count}`},`);
}

export function coloured(code) {
  const end = code.length > MAX_COLOURED ? code.lastIndexOf("\n", MAX_COLOURED) : code.length;
  // `split` gives the text between tokens, and after each piece one slot for each group.
  const parts = code.slice(0, end).split(TOKENS);
  const nodes = parts.flatMap((part, index) => {
    const kind = TOKEN_CLASSES[(index % 4) - 1];
    return part ? [kind ? element("span", { class: kind }, part) : part] : [];
  });
  return [...nodes, code.slice(end)];
}

export async function copyText(node) {
  try {
    await navigator.clipboard.writeText(node.textContent);
    return true;
  } catch {
    // Plain HTTP to another machine has no clipboard, but the person can copy a selection.
    getSelection().selectAllChildren(node);
    return false;
  }
}
