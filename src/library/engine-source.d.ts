// scripts/build-library.ts supplies these: each is the text of a bundle from engine/.
declare module "built:engine" {
  export const source: string;
}

declare module "built:engine-with-listeners" {
  export const source: string;
}
