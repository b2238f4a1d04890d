mem materialize --out .agents/skills
