poimen demo                 # a sample repository and scripted replies: no key, and no model
poimen init                 # in your repository: writes workflow.yaml
poimen run --goal "Accept an empty price."   # with ANTHROPIC_API_KEY, or your own agent's command
poimen accept RUN           # your branch moves only now
