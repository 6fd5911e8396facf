// Building the page. Text only ever goes in as text nodes, so a label can't become markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

export function shape(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

export const chip = (text, mood = "") => element("span", `chip ${mood}`, text);

export function number(value) {
  if (typeof value !== "number") return typeof value === "object" ? JSON.stringify(value) : String(value);
  return Math.abs(value) >= 100 ? String(Math.round(value)) : String(+value.toPrecision(3));
}

export const clock = (timeNs) => new Date(timeNs / 1e6).toISOString().slice(11, 19);

// The key lies in the address's fragment, which no server or referrer sees, and then in this browser.
export function takeKey() {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (!key) return;
  localStorage.key = key;
  history.replaceState(null, "", "/");
}

export async function ask(address, body) {
  const sent = body && { method: "POST", body: JSON.stringify(body) };
  const reply = await fetch(address, { ...sent, headers: { "X-Key": localStorage.key ?? "none" }, signal: AbortSignal.timeout(30000) });
  if (!reply.ok) throw new Error(await reply.text());
  return reply.json();
}

// One word for how a row looks everywhere: in the list, on the map and in the pictures.
export const lookOf = (row) => row.verdict || row.kind || row.tier;
export const LOOKS = { detection: "detection", review: "to review", optic: "cat-eye", unclassified: "can't classify", true: "true", false: "false", unsure: "unsure" };
