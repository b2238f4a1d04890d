version: 1
name: shop-with-scripted-replies
models:
  # No model is called: every reply is written out in replies.json. With a key, use this instead:
  #   default: {provider: anthropic}
  default: {provider: replay, receipts: replies.json}
phases:
  - id: T0
    steps:
      - id: T0.1
        goal: Make load_prices read prices.toml.
        verify: [{run: python3 -m unittest test_shop.Prices}]
      - id: T0.2
        goal: Make total count the quantity of each item.
        after: [T0.1]
        verify: [{run: python3 -m unittest}]
