# Patterns that hold in any language. A file per language adds to the same sections.
#
# A file with `stopwords` applies only to text in which they outnumber the English ones, and may name its Snowball
# `stemmer`. A file without them is for a script of its own, which other languages cannot match.
#
# Patterns must suit both RE2 and Python: no look-around, no back-references. They ignore case, \b and \w are ASCII,
# and they see full-width letters and digits as plain ones. {name} stands for a macro of the same file.
#
# cues:   what a sentence does. Any one pattern is enough.
# values: what must never be paraphrased. Group 1, if there is one, is the value. Earlier kinds win an overlap.
# fields: values with a meaning. A `single` field has one current value.
values:
  email: ['\b[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+']
  url: ['\bhttps?://[!#-&*-;=?-Z_a-z~]*[\w/]']
  path:
    - '(?:^|[^\w./~-])((?:~|\.\.?)?(?:/[\w.@+-]*[\w+]){2,}/?)'
    - '\b[a-z]:\\[\w.\\-]*\w'
    - '\b(?:[\w.-]{1,60}/){1,12}[\w-][\w.-]*\.[a-z]\w{0,5}\b'
    - '\b[\w-]{1,60}\.(?:py|tsx?|jsx|java|go|rs|rb|cpp|sql|sh|ya?ml|toml|json|csv|md|txt|pdf|xlsx?|docx?|ini|env)\b'
  date: ['\b\d{4}[-/.]\d{1,2}[-/.]\d{1,2}\b', '\b\d{1,2}/\d{1,2}/\d{2,4}\b']
  phone: ['\+\d[\d -]{7,16}\d', '\(\d{3}\) ?\d{3}[ -]\d{4}\b', '\b\d{3}[ .-]\d{3,4}[ .-]\d{4}\b', '\b\d{3}-\d{4}\b']
  address: []
  time: ['\b\d{1,2}:\d\d(?: ?[ap]m\b)?']
  amount: ['[$€£¥￥] ?\d(?:[\d,.]*\d)?k?']
  identifier:
    - '#[a-z]{0,4}\d{3,}\b'
    - '\b[a-z]{1,20}(?:[-_][a-z]{1,20}){0,4}[-_]?\d[a-z]*\d\w*(?:-\w+)*'
    - '\b(?-i:[A-Z]{1,8}[-_]\d+|[A-Z]+\d[A-Z\d]{2,}|[A-Z]{3,}\d|\d+[A-Z][A-Z\d]{3,})(?:-\w+)*\b'
    - '\b\d{2,}[a-f]+\d\w*(?:-\w+)*'
    - '\b\d{3,}(?:-\w{3,})+\b'
    - '\b\d{6,}\b'
    - '\b(?-i:\d{3,}-[A-Z]+)\b|\b[a-z\d]{1,20}(?:-[a-z\d]{1,20}){1,4}-\d+\b'
  number: ['\b\d(?:[\d,.]*\d)?%?']
  colour: []
  size: []

fields:
  email: {single: true, patterns: []}
  path: {single: false, patterns: []}
