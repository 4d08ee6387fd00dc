// Talking to the server. A token lasts as long as the tab, and travels only in a header.

import { html } from "./dom.js";

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const keepToken = (token) => sessionStorage.setItem("token", token);
export const hasToken = () => Boolean(sessionStorage.getItem("token"));

async function request(path, signal) {
  const headers = hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem("token")}` } : {};
  const response = await fetch(path, { headers, signal });
  if (!response.ok) throw new Refusal(response.status, (await response.json()).error);
  return response;
}

export const get = async (path) => (await request(path)).json();

/** Return an output's next records: `limit` of them, or as many as come within `patienceMs`. */
export async function sample(output, limit, patienceMs) {
  const decoder = new TextDecoder();
  let text = "";
  try {
    const response = await request(`v1/stream/${output}?limit=${limit}`, AbortSignal.timeout(patienceMs));
    const reader = response.body.getReader();
    for (let part; !(part = await reader.read()).done; ) {
      text += decoder.decode(part.value, { stream: true });
    }
  } catch {
    // What came before the end is the sample. The status tells of any outage.
  }
  const messages = text.split("\n\n").slice(0, -1).filter((event) => event.startsWith("data: "));
  return messages.map((message) => JSON.parse(message.slice("data: ".length)));
}

/** A button that saves a list. A plain link could not carry the token. */
export function csvButton(path, name) {
  async function save() {
    const href = URL.createObjectURL(await (await request(`${path}?format=csv&limit=1000`)).blob());
    html("a", { href, download: `${name}.csv` }).click();
    URL.revokeObjectURL(href);
  }
  return html("button", { onclick: save, title: "Up to 1,000 rows" }, "Export CSV");
}
