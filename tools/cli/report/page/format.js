// Numbers as people read them.

const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const COUNT_FORMAT = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });

/**
 * Must round exactly as bfc::FormatBytes does, so that the page's numbers agree with those in the explanation.
 * @type {(bytes: number) => string}
 */
function formatBytes(bytes) {
  let unit = 0;
  for (; bytes >= 1024 && unit < BYTE_UNITS.length - 1; unit++) bytes /= 1024;
  const scale = bytes < 100 ? 100 : bytes < 1000 ? 10 : 1;
  // printf rounds an exact half to the even digit.
  const rounded = (bytes * scale) % 2 === 0.5 ? Math.floor(bytes * scale) : Math.round(bytes * scale);
  return `${rounded / scale} ${BYTE_UNITS[unit]}`;
}

/** @type {(count: number) => string} */
const formatCount = (count) => COUNT_FORMAT.format(count);

/** @type {(count: number, noun: string) => string} */
const counted = (count, noun) => `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @type {(bytes: number) => string} */
const formatExactBytes = (bytes) => formatBytes(bytes) + (bytes < 1024 ? "" : ` (${counted(bytes, "byte")})`);

/** @type {(address: bigint) => string} */
const formatAddress = (address) => `0x${address.toString(16)}`;

/** @type {(part: number, whole: number) => string} */
function formatShare(part, whole) {
  const percent = part === 0 ? 0 : (100 * part) / whole;
  if (percent > 0 && percent < 0.1) return "<0.1%";
  return percent > 99.9 && percent < 100 ? ">99.9%" : `${percent.toFixed(1)}%`;
}
