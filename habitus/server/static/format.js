// How numbers and times are spelled. A missing value is a dash.

const orDash = (spell) => (value) => (value == null ? "–" : spell(value));
const formatter = (options) => orDash(new Intl.NumberFormat("en", options).format);

export const count = formatter({ maximumFractionDigits: 0 });
export const figure = formatter({ maximumSignificantDigits: 3 });
export const signed = formatter({ maximumSignificantDigits: 2, signDisplay: "exceptZero" });
export const compact = formatter({ notation: "compact", maximumSignificantDigits: 3 });
export const percent = formatter({ style: "percent" });

export const instant = orDash((iso) => iso.slice(0, 19).replace("T", " "));

export const bytes = orDash((size) => {
  const power = Math.floor(Math.log10(Math.max(size, 1)) / 3);
  return `${figure(size / 1000 ** power)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
});

export const shortDay = (day) =>
  new Date(day).toLocaleDateString("en", { weekday: "short", day: "numeric", month: "short", timeZone: "UTC" });
