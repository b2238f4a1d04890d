<poml>
  <let name="tools" src="tools.json"/>
  <tool-definition for="key in ['read_file', 'report']" name="{{ tools[key].name }}"
    description="{{ tools[key].description }}" parser="eval">tools[key].schema</tool-definition>

  <system-msg>
    <role>You review changes to a payment system. When in doubt, fail the change.</role>
    <include src="parts/conduct.poml"/>
  </system-msg>

  <human-msg>First, an example of a call that fails.</human-msg>
  <tool-request id="example" name="read_file" parameters='{"path": "../fees.py"}'/>
  <tool-response id="example" name="read_file">Error: ../fees.py leads outside the worktree.</tool-response>
  <ai-msg>I will keep to the worktree.</ai-msg>

  <human-msg>
    <include src="parts/instructions.poml"/>
    <include src="parts/memory.poml"/>
    <task>Does this do what was asked, with no float near money? It was: {{ goal }}</task>
    <p>{{ fence.open + diff + fence.close }}</p>
    <p for="remark in remarks">{{ remark }}</p>
    <include src="parts/contract.poml"/>
  </human-msg>
</poml>
