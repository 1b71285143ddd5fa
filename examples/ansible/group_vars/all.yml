ortpolicy: ortpolicy                          # the command
policy_source: "{{ playbook_dir }}/../fleet"  # on the controller: a folder with site.yaml
results: "{{ playbook_dir }}"                 # on the controller: gets inventories/ and fetched/
policy_root: /etc/ortpolicy                   # on the hosts
tune_flags: []                                # such as [--dim, batch=16]
