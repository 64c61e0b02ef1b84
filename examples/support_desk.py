"""A day of support requests, on an agent that gets quicker as it meets each kind again.

The model is scripted, so no key is needed. To use your own, leave out `llm`. The functions that
worked are kept in `routines/`, and a second run of this script starts with them.
"""

from plan_and_execute import (
    Executor,
    Plan,
    PlanAndExecuteAgent,
    create_plan_and_execute_agent,
)
from plan_and_execute.testing import ScriptedModel

ORDERS = [
    {"id": "1041", "email": "ann@example.com", "status": "shipped", "total": "25.00"},
    {"id": "1042", "email": "raj@example.com", "status": "packing", "total": "80.50"},
    {"id": "1043", "email": "nia@example.com", "status": "shipped", "total": "12.00"},
    {"id": "1044", "email": "lena@example.com", "status": "packing", "total": "47.90"},
    {"id": "1045", "email": "omar@example.com", "status": "packing", "total": "9.99"},
]


def find_orders(email: str):
    """A customer's orders, oldest first."""
    return [dict(order) for order in ORDERS if order["email"] == email] or "No orders found."


def cancel_order(order_id: str):
    """Cancel an order that has not left, and refund it."""
    next(order for order in ORDERS if order["id"] == order_id)["status"] = "cancelled"
    return "Order cancelled."


FUNCTIONS = {
    "track_latest_order": '''
def track_latest_order(email):
    """Say where a customer's latest order is, given their address."""
    orders = find_orders(email)
    if isinstance(orders, str):
        return f"We have no order for {email}."
    return f"Order {orders[-1]['id']} is {orders[-1]['status']}."
''',
    "cancel_latest_order": '''
def cancel_latest_order(email):
    """Cancel a customer's latest order if it has not left, given their address."""
    orders = find_orders(email)
    if isinstance(orders, str):
        return f"We have no order for {email}."
    order = orders[-1]
    if order["status"] != "packing":
        return f"Order {order['id']} is {order['status']}, so it cannot be cancelled."
    cancel_order(order["id"])
    return f"Order {order['id']} is cancelled, and {order['total']} is refunded."
''',
}
# Each request, with the call that a model would write for it.
DAY = {
    "Where is my order? I am ann@example.com.": 'track_latest_order("ann@example.com")',
    "Please cancel the order for raj@example.com.": 'cancel_latest_order("raj@example.com")',
    "nia@example.com asks if her order has left.": 'track_latest_order("nia@example.com")',
    "Any news of the parcel for bo@example.com?": 'track_latest_order("bo@example.com")',
    "nia@example.com no longer wants her order.": 'cancel_latest_order("nia@example.com")',
    "Drop the last order of lena@example.com.": 'cancel_latest_order("lena@example.com")',
}
replies = []


def write_program(asked):
    """Stands in for a model: it writes a function only if it has not been shown one."""
    call = next(call for request, call in DAY.items() if request in asked.text)
    name = call.partition("(")[0]
    function = "" if f"def {name}(" in asked.text else FUNCTIONS[name]
    replies.append(f"{function}answer({call})")
    return replies[-1]


tools = [find_orders, cancel_order]
agent = create_plan_and_execute_agent(
    tools, llm=ScriptedModel(write_program), read_only=["find_orders"], routines="routines"
)
for request in DAY:
    result = agent.run(request)
    how = f"called {result.routines[0]}" if result.routines else "wrote a routine"
    print(request, f"\n  {result.error or result.final_answer}")
    print(f"  The model {how}, in {len(replies[-1])} characters.")

# Once a person has read the file, a form's fields can go straight to it.
job = Plan.load("routines/cancel_latest_order.py")
no_model = PlanAndExecuteAgent(None, Executor(None, tools, read_only=["find_orders"]))
result = no_model.run("Cancel it.", plan=job, inputs={"email": "omar@example.com"})
print(f"From the form, with {result.usage.model_calls} model calls:\n  {result.final_answer}")
