{provider: replay, receipts: replies.json}
