result_1 = orders()
result_2 = price(x=inputs['flower'])
result_3 = ask('Write to #all')
[pay(x=f"{each_item['customer']}-{result_2}") for each_item in result_1]
least = 7
import math

def greet(order):  # a comment, and "quotes"
    return send(f"{order.customer}: {note}, {math.ceil(cost / least)} 朵")

note, cost = result_3, result_2
sent = []
for order in result_1:
    if order.status == "late":
        sent.append(greet(order))
answer(" | ".join(sent))
