mem learn src/ --code
