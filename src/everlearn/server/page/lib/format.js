/** "Class 2" comes before "Class 10". */
export const alphabetically = new Intl.Collator(undefined, { numeric: true }).compare;

/**
 * @param {number} number
 * @param {string} noun
 */
export function counted(number, noun) {
  if (number === 1) return `1 ${noun}`;
  return `${number.toLocaleString("en")} ${noun}${noun.endsWith("s") ? "es" : "s"}`;
}

/** @param {number} fraction */
export function percent(fraction, digits = 0) {
  return `${Number((100 * fraction).toFixed(digits))}%`;
}

/** @param {string[]} names */
export function listed(names, most = 3) {
  if (names.length <= most) return names.join(", ");
  return `${names.slice(0, most).join(", ")} and ${names.length - most} more`;
}

/** @param {string | null | undefined} path */
export function fileName(path) {
  return path?.split(/[/\\]/).pop() ?? "";
}

/** @param {string | number} time */
export function when(time) {
  const date = new Date(time);
  return date.toLocaleString(undefined, {
    year: date.getFullYear() === new Date().getFullYear() ? undefined : "numeric",
    month: "short",
    day: "numeric",
    hour: "numeric",
    minute: "2-digit",
  });
}

/** @param {number[]} numbers */
export function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}
