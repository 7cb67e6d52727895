export function counted(number, noun) {
  const ending = number === 1 ? "" : noun.endsWith("s") ? "es" : "s";
  return `${number.toLocaleString("en")} ${noun}${ending}`;
}

export function percent(fraction, digits = 0) {
  return `${Number((100 * fraction).toFixed(digits))}%`;
}

/** "Class 2" comes before "Class 10". */
export const alphabetically = new Intl.Collator(undefined, { numeric: true }).compare;

export function fileName(path) {
  return path?.split(/[/\\]/).pop() ?? "";
}

export function when(time) {
  const date = new Date(time);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return date.toLocaleString(undefined, { year, month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
}
