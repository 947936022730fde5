// Colours for generated code. A language is a list of token classes, tried in order.

const NUMBER = /\b(?:0x[\da-fA-F]+|\d+(?:\.\d*)?(?:e[-+]?\d+)?)[ulUL]*\b/;
const STRING = /"(?:[^"\\\n]|\\.)*"/;
const words = (list) => new RegExp(`\\b(?:${list.replaceAll(" ", "|")})\\b`);

const LANGUAGES = {
  comp: {
    label: "GLSL",
    comment: /\/\/.*|\/\*[^]*?\*\//,
    keyword: words("if else for while return break continue const shared layout in out inout " +
                   "uniform buffer struct readonly writeonly restrict true false"),
    name: /^\s*#\s*\w+|\bgl_\w+/,
    type: words("void bool b?float(?:\\d+_t)? u?int(?:\\d+_t)? \\w{0,4}vec[234] coopmat"),
    number: NUMBER,
  },
  spvasm: {label: "SPIR-V", comment: /;.*/, string: STRING, name: /%\w+/, keyword: /\bOp\w+/, number: NUMBER},
  ll: {
    label: "LLVM IR",
    comment: /;.*/,
    string: STRING,
    name: /[%@][\w.]+|^[\w.]+:/,
    keyword: /(?<== |^ {2}|^)[a-z]+\b/,
    type: /<\d+ x \w+>|\b(?:i\d+|ptr|float|half|bfloat|double|void|label)\b/,
    number: NUMBER,
  },
  s: {
    label: "Assembly",
    comment: /\/\/.*|#(?:\s.*|$)/,
    string: STRING,
    name: /^[\w.$]+:|\.L\w+/,
    keyword: /(?<=^\t)[\w.]+/,
    type: /%\w+|\b(?:[xyz]mm|[vqdsxwk])\d+\b/,
    number: NUMBER,
  },
  json: {label: "Launch", name: /"\w+"(?=:)/, string: STRING, number: NUMBER},
  expr: {label: "Hooks", comment: /#.*/, string: STRING, name: /%\w+/, keyword: words("load store guard"), number: NUMBER},
};

// Past this, colouring would make choosing a kernel slow, and the rest is shown plain.
const MAX_COLOURED = 150000;

const languageOf = (suffix) => LANGUAGES[suffix.split(".").pop()] ?? {label: suffix, number: NUMBER};

function highlighted(text, suffix) {
  const rules = Object.entries(languageOf(suffix)).filter(([, rule]) => rule instanceof RegExp);
  const pattern = new RegExp(rules.map(([, rule]) => `(${rule.source})`).join("|"), "gm");
  const nodes = [];
  let end = 0;
  for (const match of text.slice(0, MAX_COLOURED).matchAll(pattern)) {
    const [kind] = rules[match.slice(1).findIndex((group) => group !== undefined)];
    nodes.push(text.slice(end, match.index), html("span", {class: kind}, match[0]));
    end = match.index + match[0].length;
  }
  return html("pre", {id: "code", tabindex: 0}, nodes, text.slice(end));
}
