import { bar } from "../charts.js";
import { csvButton, get } from "../client.js";
import { heading, ranking } from "../dom.js";
import { figure } from "../format.js";

export const title = "Overdue";
export const refreshMs = 30_000;

export async function draw() {
  const rows = await get("v1/overdue");
  const longest = Math.max(...rows.map((row) => row.silent_days));
  const silence = (row) => bar(row.silent_days / longest, { mark: row.due_days / longest, tone: "warn" });
  return [
    heading(
      title,
      "Who has been silent for longest, against their own rhythm. The mark is when they fell overdue.",
      rows.length > 0 && csvButton("v1/overdue", "overdue"),
    ),
    ranking(
      [
        ["Behaviour", (row) => row.behavior, "text"],
        ["Silence", silence, "wide"],
        ["Days silent", (row) => figure(row.silent_days), "number"],
        ["Overdue after", (row) => figure(row.due_days), "number"],
        ["Episodes a day", (row) => figure(row.rate), "number"],
      ],
      rows,
      "Nobody is overdue.",
    ),
  ];
}
