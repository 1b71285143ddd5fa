# Runs a policy's life across a fleet. The hosts have ortpolicy installed, and so has the controller.
#
#   ansible-playbook -i hosts fleet.yml --tags gather   # inventories/HOST.json, for `ortpolicy diff`
#   ansible-playbook -i hosts fleet.yml --tags ship     # the policy, checked before it takes effect
#   ansible-playbook -i hosts fleet.yml --tags tune -e model=/srv/models/encoder
#
# Services read {{ policy_root }}/current/site.yaml. The variables' defaults are in group_vars/all.yml.
- name: Ship the policy
  hosts: all
  gather_facts: false
  tags: ship
  tasks:
    - name: List the policy's files
      ansible.builtin.find: {paths: "{{ policy_source }}", recurse: true, get_checksum: true}
      delegate_to: localhost
      run_once: true
      become: false
      register: source

    - name: Name the release by their content
      ansible.builtin.set_fact:
        release: "{{ policy_root }}/releases/{{ (content | to_json | hash('sha256'))[:16] }}"
      vars:
        files: "{{ source.files | sort(attribute='path') }}"
        content: "{{ files | map(attribute='path') | map('relpath', policy_source) | zip(files | map(attribute='checksum')) }}"

    - name: Copy it beside the one in force
      ansible.builtin.copy: {src: "{{ policy_source }}/", dest: "{{ release }}/", mode: "0644", directory_mode: "0755"}

    - name: Check it with this host's own ortpolicy
      ansible.builtin.command:
        argv: ["{{ ortpolicy }}", check, --strict, "{{ release }}/site.yaml"]
      changed_when: false

    - name: See that it gives a session here
      ansible.builtin.command:
        argv: ["{{ ortpolicy }}", apply, "{{ model | default('--demo') }}", --policy, "{{ release }}/site.yaml"]
      changed_when: false

    - name: Put it in force, in one step
      ansible.builtin.file: {src: "{{ release }}", dest: "{{ policy_root }}/current", state: link, follow: false}

- name: Gather inventories
  hosts: all
  gather_facts: false
  tags: [gather, tune]
  tasks:
    - name: Look for a policy in force, which may load plugins
      ansible.builtin.stat: {path: "{{ policy_root }}/current/site.yaml"}
      register: in_force

    - name: Choose the policy to discover with
      ansible.builtin.set_fact:
        policy: "{{ in_force.stat.path if in_force.stat.exists else 'builtin:default' }}"

    - name: Discover
      ansible.builtin.command:
        argv: ["{{ ortpolicy }}", devices, --json, --policy, "{{ policy }}"]
      changed_when: false
      register: devices

    - name: Make the folder for them
      ansible.builtin.file: {path: "{{ results }}/inventories", state: directory, mode: "0755"}
      delegate_to: localhost
      run_once: true
      become: false

    - name: Save it
      ansible.builtin.copy:
        content: "{{ devices.stdout }}\n"
        dest: "{{ results }}/inventories/{{ inventory_hostname }}.json"
        mode: "0644"
      delegate_to: localhost
      become: false

    - name: Group the hosts that have the same devices, drivers and EPs
      ansible.builtin.group_by:
        key: "kind_{{ (kind | to_json | hash('sha256'))[:12] }}"
      vars:
        found: "{{ devices.stdout | from_json }}"
        kind:
          - "{{ found.devices | map(attribute='name') }}"
          - "{{ found.devices | map(attribute='driver', default='') }}"
          - "{{ found.ep_devices | map(attribute='ep') }}"
          - "{{ found.ep_devices | map(attribute='version', default='') }}"
      changed_when: false
      register: kind_of_host

- name: Tune on one host of each kind
  hosts: all
  gather_facts: false
  tags: [tune, never]
  tasks:
    - name: Measure, and fetch the tables
      when: inventory_hostname == groups[kind_of_host.add_group] | min
      block:
        - name: Forget the last run
          ansible.builtin.file: {path: "{{ policy_root }}/tuned", state: absent}

        - name: Measure
          ansible.builtin.command:
            argv: "{{ [ortpolicy, 'tune', model, '--policy', policy, '--out', policy_root ~ '/tuned'] + tune_flags }}"
          changed_when: true

        - name: List the tables
          ansible.builtin.find: {paths: "{{ policy_root }}/tuned", patterns: "*.csv"}
          register: tables

        - name: Fetch them
          ansible.builtin.fetch: {src: "{{ item }}", dest: "{{ results }}/fetched/{{ inventory_hostname }}/", flat: true}
          loop: "{{ tables.files | map(attribute='path') }}"

    - name: List the hosts that wrote rows
      ansible.builtin.find: {paths: "{{ results }}/fetched", file_type: directory}
      delegate_to: localhost
      run_once: true
      become: false
      register: fetched

    - name: Merge the rows into the policy's source, for review
      ansible.builtin.command:
        argv: "{{ [ortpolicy, 'tune', '--merge', '--out', policy_source ~ '/tuned'] + fetched.files | map(attribute='path') | sort }}"
      when: fetched.matched > 0
      changed_when: true
      delegate_to: localhost
      run_once: true
      become: false
