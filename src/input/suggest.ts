/** ` Did you mean "x"?` if one of `names` is within a typo or two of `typed`, else nothing. */
export function didYouMean(typed: string, names: Iterable<string>): string {
  const letters = (name: string): string => name.toLowerCase().replace(/[-_ ]/g, "");
  const wanted = letters(typed);
  let best: string | undefined;
  let bestDistance = wanted.length > 5 ? 3 : 2;
  for (const name of names) {
    const candidate = letters(name);
    if (Math.abs(candidate.length - wanted.length) >= bestDistance) continue;
    const distance = editDistance(wanted, candidate);
    if (distance >= bestDistance) continue;
    best = name;
    bestDistance = distance;
  }
  return best === undefined ? "" : ` Did you mean "${best}"?`;
}

/** Insertions, deletions, replacements and swaps of neighbours each count as one. */
function editDistance(a: string, b: string): number {
  let twoAbove: number[] = [];
  let above = Array.from({ length: b.length + 1 }, (_, column) => column);
  for (let row = 1; row <= a.length; row++) {
    const current = [row];
    for (let column = 1; column <= b.length; column++) {
      const replace = above[column - 1]! + (a[row - 1] === b[column - 1] ? 0 : 1);
      const swapped = row > 1 && column > 1 && a[row - 1] === b[column - 2] && a[row - 2] === b[column - 1];
      const swap = swapped ? twoAbove[column - 2]! + 1 : Infinity;
      current.push(Math.min(replace, swap, above[column]! + 1, current[column - 1]! + 1));
    }
    twoAbove = above;
    above = current;
  }
  return above[b.length]!;
}
