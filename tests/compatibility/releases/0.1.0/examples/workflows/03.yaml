name: release
threshold: 0.8
criteria:
  - {id: builds, run: python3 -m compileall -q ., required: true, category: build}
  - id: tidy
    weight: 2
    criteria:
      - {id: no-debugger, pattern: 'breakpoint\(', absent: true, category: style}
      - {id: licence, pattern: Copyright, files: "*.py", category: legal}
  - {id: clear, question: "Would a newcomer understand the error messages?"}
