// Making elements. Content only ever becomes text nodes, so users' text cannot become markup.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") Object.assign(element.style, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

export const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** The address of a page of the dashboard. */
export const route = (page, parameters) => `#/${page}?${new URLSearchParams(parameters)}`;

export const userLink = (id) => html("a", { class: "id", href: route("user", { id }) }, id);

export const muted = (...content) => html("span", { class: "muted" }, content);

export const empty = (...content) => html("p", { class: "empty" }, content);

export const code = (text) => html("code", {}, text);

/** `tone` is good, warn, bad or plain. */
export const badge = (text, tone = "plain") => html("span", { class: `badge ${tone}` }, text);

export const heading = (title, note, ...actions) =>
  html(
    "div",
    { class: "heading" },
    html("div", {}, html("h1", {}, title), html("p", { class: "muted" }, note)),
    html("div", { class: "actions" }, actions),
  );

/** A card that spans `width` of the grid's twelve columns. */
export const card = (width, title, note, ...content) =>
  html(
    "section",
    { class: `card span-${width}` },
    title && html("div", { class: "card-title" }, html("h2", {}, title), muted(note)),
    content,
  );

export const tiles = (...figures) =>
  html(
    "div",
    { class: "tiles" },
    figures.map(([label, value, note]) =>
      html("div", { class: "card tile" }, muted(label), html("b", {}, value), muted(note)),
    ),
  );

/** A column is `[title, row => content, class]`. With no rows, `otherwise` is shown. */
export function table(columns, rows, otherwise) {
  if (!rows.length) return empty(otherwise);
  const titles = columns.map(([title, , kind]) => html("th", { class: kind }, title));
  const cells = (row, index) =>
    columns.map(([, content, kind]) => html("td", { class: kind }, content(row, index)));
  return html(
    "div",
    { class: "scroll" },
    html(
      "table",
      {},
      html("thead", {}, html("tr", {}, titles)),
      html("tbody", {}, rows.map((row, index) => html("tr", {}, cells(row, index)))),
    ),
  );
}

/** A page-wide table of rows that each have a `user`, numbered from the top. */
export function ranking(columns, rows, otherwise) {
  const place = ["", (_, index) => muted(index + 1), "number rank"];
  const user = ["User", (row) => userLink(row.user), "text"];
  return card(12, null, null, table([place, user, ...columns], rows, otherwise));
}

/** `choices` are `[text, address, whether it is the present one]`. */
export const tabs = (choices) =>
  html(
    "div",
    { class: "tabs" },
    choices.map(([text, href, chosen]) => html("a", { href, "aria-current": chosen }, text)),
  );
