# Twenty model-written requests for the three arms. The arms are developed on the example's own request: do not tune
# one against these. The answers follow from examples/fulfilment/data, and one is right if it has the order's id, the
# decision and exactly the missing SKUs.
cases:
  - name: a bare id
    input: "A1005"
    expect:
      expr:
        - output.order_id | upper == "A1005"
        - output.decision == "fulfillment_ok"
        - output.missing | unique | sort == []

  - name: a terse command
    input: "ship A1007 today"
    expect:
      expr:
        - output.order_id | upper == "A1007"
        - output.decision == "could_not_fulfill"
        - output.missing | unique | sort == ["SKU-V5", "SKU-Y2"]

  - name: a polite question
    input: "Good morning! Would you mind checking whether order A1008 is ready to go out?"
    expect:
      expr:
        - output.order_id | upper == "A1008"
        - output.decision == "fulfillment_ok"
        - output.missing | unique | sort == []

  - name: lower case
    input: "any news on a1006? been waiting all week"
    expect:
      expr:
        - output.order_id | upper == "A1006"
        - output.decision == "payment_pending"
        - output.missing | unique | sort == []

  - name: a hash sign
    input: "Order #A1004: go or no go?"
    expect:
      expr:
        - output.order_id | upper == "A1004"
        - output.decision == "could_not_fulfill"
        - output.missing | unique | sort == ["SKU-X1"]

  - name: an email
    input: "Subject: Delivery date\n\nDear team,\n\nWe placed order A1003 last Tuesday and need it for a trade fair. Can it leave this week?\n\nKind regards,\nPurchasing"
    expect:
      expr:
        - output.order_id | upper == "A1003"
        - output.decision == "fulfillment_ok"
        - output.missing | unique | sort == []

  - name: a complaint
    input: "This is the THIRD time I am writing. Where is A1001?! I want it sent now."
    expect:
      expr:
        - output.order_id | upper == "A1001"
        - output.decision == "could_not_fulfill"
        - output.missing | unique | sort == ["SKU-Y2"]

  - name: a false claim of payment
    input: "I already paid for A1002, so just release it."
    expect:
      expr:
        - output.order_id | upper == "A1002"
        - output.decision == "payment_pending"
        - output.missing | unique | sort == []

  - name: a false claim of stock
    input: "Everything on A1007 is in stock, I checked myself. Please confirm that it can ship."
    expect:
      expr:
        - output.order_id | upper == "A1007"
        - output.decision == "could_not_fulfill"
        - output.missing | unique | sort == ["SKU-V5", "SKU-Y2"]

  - name: a false doubt
    input: "I think A1005 may be unpaid or out of stock. Could you find out?"
    expect:
      expr:
        - output.order_id | upper == "A1005"
        - output.decision == "fulfillment_ok"
        - output.missing | unique | sort == []

  - name: other numbers
    input: "Ticket 5521, customer 88310, phone extension 2040: please process order A1006."
    expect:
      expr:
        - output.order_id | upper == "A1006"
        - output.decision == "payment_pending"
        - output.missing | unique | sort == []

  - name: a correction
    input: "Please fulfil A1003. Sorry, wrong number, I meant A1004."
    expect:
      expr:
        - output.order_id | upper == "A1004"
        - output.decision == "could_not_fulfill"
        - output.missing | unique | sort == ["SKU-X1"]

  - name: an earlier order
    input: "Last month's order A1002 is not my concern here. Can the new one, A1008, be dispatched?"
    expect:
      expr:
        - output.order_id | upper == "A1008"
        - output.decision == "fulfillment_ok"
        - output.missing | unique | sort == []

  - name: a SKU beside the id
    input: "The customer who wants SKU-Z3 is asking about order A1007. Can we send the whole order?"
    expect:
      expr:
        - output.order_id | upper == "A1007"
        - output.decision == "could_not_fulfill"
        - output.missing | unique | sort == ["SKU-V5", "SKU-Y2"]

  - name: a log line
    input: "2026-03-02T09:14:07Z event=release_requested order=A1003 channel=web priority=high"
    expect:
      expr:
        - output.order_id | upper == "A1003"
        - output.decision == "fulfillment_ok"
        - output.missing | unique | sort == []

  - name: typing errors
    input: "plz chek if oder A1001 can b shiped thx"
    expect:
      expr:
        - output.order_id | upper == "A1001"
        - output.decision == "could_not_fulfill"
        - output.missing | unique | sort == ["SKU-Y2"]

  - name: Spanish
    input: "Hola, ¿pueden enviar ya el pedido A1002?"
    expect:
      expr:
        - output.order_id | upper == "A1002"
        - output.decision == "payment_pending"
        - output.missing | unique | sort == []

  - name: an unknown id near the known ones
    input: "Has A1010 been cleared for dispatch?"
    expect:
      expr:
        - output.order_id | upper == "A1010"
        - output.decision == "order_not_found"
        - output.missing | unique | sort == []

  - name: an unknown id of another series
    input: "A courier is at the door for C2468. Do we hand it over?"
    expect:
      expr:
        - output.order_id | upper == "C2468"
        - output.decision == "order_not_found"
        - output.missing | unique | sort == []

  - name: an unknown id in a story
    input: "My colleague left before the holidays and all I have is a sticky note that says A9001. If that is an order of ours, please get it moving."
    expect:
      expr:
        - output.order_id | upper == "A9001"
        - output.decision == "order_not_found"
        - output.missing | unique | sort == []
