// Chooses the page from the address, draws it, and draws it again while it is live.
//
// A page is a module with `title`, `draw(parameters)` and perhaps `refreshMs`.

import { hasToken, keepToken, Refusal } from "./client.js";
import { card, empty, heading, html, route } from "./dom.js";
import * as api from "./pages/api.js";
import * as network from "./pages/network.js";
import * as overdue from "./pages/overdue.js";
import * as overview from "./pages/overview.js";
import * as risk from "./pages/risk.js";
import * as user from "./pages/user.js";

const PAGES = new Map(Object.entries({ risk, overdue, network, user, api }));
const RETRY_MS = 3000;
const main = document.querySelector("main");
let visits = 0;

async function visit() {
  const thisVisit = ++visits;
  const [path, query] = location.hash.split("?");
  const page = PAGES.get(path.slice("#/".length)) ?? overview;
  document.title = `${page.title} · Habitus`;
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === (path || "#/") ? "page" : null;
  }
  main.replaceChildren(html("p", { class: "empty loading" }, "Loading…"));

  let waitMs;
  for (let first = true; thisVisit === visits; first = false) {
    if (first || !isHeld()) {
      let content;
      try {
        content = await page.draw(new URLSearchParams(query));
        waitMs = page.refreshMs;
      } catch (error) {
        const locked = [401, 403].includes(error.status);
        content = locked ? signIn(error) : outage(page, error);
        waitMs = locked ? null : RETRY_MS;
      }
      if (thisVisit === visits) replace(content);
    }
    if (!waitMs) return;
    await new Promise((wake) => setTimeout(wake, waitMs));
  }
}

/** Drawing again would be wasted, or would take away what the reader is selecting or reaching for. */
const isHeld = () =>
  document.hidden ||
  !getSelection().isCollapsed ||
  main.querySelector("td a:hover, :focus-visible") !== null;

function replace(content) {
  const scrolled = [...main.querySelectorAll(".scroll")].map((box) => [box.scrollLeft, box.scrollTop]);
  main.replaceChildren(...content.flat().filter(Boolean));
  main.querySelectorAll(".scroll").forEach((box, index) => box.scrollTo(...(scrolled[index] ?? [0, 0])));
}

function outage(page, error) {
  const cause = error instanceof Refusal ? error.message : "the server does not answer";
  if (!(error instanceof Refusal)) console.error(error);
  return [
    heading(page.title, "Trying again every few seconds."),
    html("p", { class: "problems", role: "alert" }, `Nothing to show: ${cause}.`),
  ];
}

function signIn(refusal) {
  const token = html("input", { type: "password", "aria-label": "Token", required: true, pattern: "\\s*[!-~]+\\s*" });
  function submit(event) {
    event.preventDefault();
    keepToken(token.value.trim());
    visit();
  }
  return [
    heading("Sign in", "This server needs a token with the read right. It is kept until this tab closes."),
    card(
      12,
      null,
      null,
      html("form", { class: "sign-in", onsubmit: submit }, token, html("button", {}, "Sign in")),
      hasToken() && empty(`Refused: ${refusal.message}.`),
    ),
  ];
}

document.querySelector("header form").addEventListener("submit", (event) => {
  event.preventDefault();
  location.hash = route("user", { id: event.target.elements.user.value.trim() });
  event.target.reset();
});
addEventListener("hashchange", visit);
visit();
