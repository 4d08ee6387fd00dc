import { get } from "../client.js";
import { badge, card, code, heading, html, muted, table } from "../dom.js";

export const title = "API";

export async function draw() {
  const { info, paths } = await get("openapi.json");
  const routes = Object.entries(paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => ({ path, method, ...operation })),
  );
  const parameter = (each) => html("small", {}, code(each.name), " ", each.description);
  const describe = (route) => [
    route.description.split("`").map((text, index) => (index % 2 ? code(text) : text)),
    route.parameters?.filter((each) => each.in !== "path").map(parameter),
  ];
  return [
    heading(title, `Habitus ${info.version}`, html("a", { class: "button", href: "openapi.json" }, "OpenAPI document")),
    card(
      12,
      null,
      null,
      table(
        [
          ["Method", (route) => muted(route.method.toUpperCase())],
          ["Path", (route) => code(route.path), "nowrap"],
          ["Right", (route) => badge(route.tags[0])],
          ["What it does", describe],
        ],
        routes,
      ),
    ),
  ];
}
