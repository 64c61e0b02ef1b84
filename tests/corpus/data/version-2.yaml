version: 2
steps:
- id: 1
  tool: orders
  depends_on: []
- id: 2
  tool: price
  args:
    x: ${inputs.flower}
  depends_on:
  - 1
- id: 3
  description: 'Write to #all'
  tools: []
  depends_on: []
- id: 4
  tool: pay
  args:
    x: ${item.customer}-${2}
  for_each: ${1}
  depends_on:
  - 3
- id: 5
  args:
    least: 7
  depends_on:
  - 4
  code: "import math\n\ndef greet(order):  # a comment, and \"quotes\"\n    return send(f\"{order.customer}:\
    \ {note}, {math.ceil(cost / least)} 朵\")\n\nnote, cost = ${3}, ${2}\nsent = []\nfor order in ${1}:\n\
    \    if order.status == \"late\":\n        sent.append(greet(order))\nanswer(\" | \".join(sent))"
