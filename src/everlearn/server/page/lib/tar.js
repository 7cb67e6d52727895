// Many files as one upload. The Blob only refers to them, so none is read into memory.

const BLOCK = 512;
const encode = (text) => new TextEncoder().encode(text);

export function asTar(files) {
  const parts = files.flatMap(({ file, path }) => {
    const name = encode(`${path}\0`);
    // GNU tar's "L" entry gives the next file a name of any length.
    return [...entry("L", name, name.length), ...entry("0", file, file.size)];
  });
  return new Blob([...parts, new Uint8Array(2 * BLOCK)], { type: "application/x-tar" });
}

function entry(type, content, size) {
  const header = new Uint8Array(BLOCK);
  const put = (offset, text) => header.set(encode(text), offset);
  put(0, "file");
  put(124, size.toString(8).padStart(11, "0"));
  put(148, " ".repeat(8));
  put(156, type);
  put(257, "ustar  ");
  const checksum = header.reduce((sum, byte) => sum + byte);
  put(148, `${checksum.toString(8).padStart(6, "0")}\0`);
  return [header, content, new Uint8Array((BLOCK - (size % BLOCK)) % BLOCK)];
}
