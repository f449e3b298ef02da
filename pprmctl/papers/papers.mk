# The papers' experiments, a file for each stage. docs/papers.md describes the targets and these variables.
# A checkout's Makefile includes this file, and `pprmctl-papers` runs it anywhere else.

SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
.DELETE_ON_ERROR:
.DEFAULT_GOAL := help

SCALE ?= full
SEED ?= 0
SEEDS ?= 0 1 2 3 4 5 6 7 8 9
RESULTS ?= results
OUT ?= $(RESULTS)/$(SCALE)-$(SEED)
PPRMCTL ?= pprmctl
PYTHON ?= python3
# What make was started on, for running it again. The path may have spaces.
ENTRY := $(or $(CHECKOUT_MAKEFILE),$(strip $(MAKEFILE_LIST)))
READY := $(CHECKOUT_INSTALLED)

# The ways in which this run leaves the papers' settings. It is worked out before any variable below gets its default.
SETTINGS := COMPLETER JUDGE POLICY SMALL_POLICY SEARCH_POLICY CCPO_POLICY CCPO_INSTRUCT CCPO_BASES COMPARER CCPO_SET ROUNDS \
	SAMPLING TESTING ROLLOUT JUDGING CALIBRATING RM_TRAINING RL_TRAINING CCPO_TRAINING HARNESS
CHANGES := $(strip $(filter-out SCALE=full,SCALE=$(SCALE)) \
	$(foreach name,$(SETTINGS) $(filter PRM_% FILE_%,$(.VARIABLES)),$(if $(value $(name)),$(name))))

ifeq ($(SCALE),day)
# Smaller models learn from an eighth of the problems. The judge, the public reward models and Table 10's other
# backbones stay as they are, and so do the benchmarks, except for the harness's.
COMPLETER ?= Qwen/Qwen2.5-Math-1.5B-Instruct
POLICY ?= Qwen/Qwen2.5-Math-1.5B
SEARCH_POLICY ?= Qwen/Qwen2.5-1.5B-Instruct
CCPO_POLICY ?= Qwen/Qwen2.5-1.5B-Instruct
CCPO_INSTRUCT ?= $(CCPO_POLICY)
CCPO_BASES ?= Qwen/Qwen2.5-1.5B
VISION_POLICY ?= Qwen/Qwen2.5-VL-3B-Instruct
# A model that never stops must not write on for 65,536 tokens.
SAMPLING ?= --max-tokens 1024
JUDGING ?= --max-tokens 2048
ROLLOUT ?= -k 8 --searches 4
RM_TRAINING ?= --lora
RL_TRAINING ?= --batch-size 32
HARNESS ?= --limit 100
BEST_OF ?= 16
Q_SWEEP ?= 0.5_0.9 0.3_0.7
endif
# The number of shares must have no factor in common with the five that CCPO's problems are split into.
SHARE := $(if $(filter day,$(SCALE)),--shard 0/8)
SHARE_OF_LARGE := $(if $(filter day,$(SCALE)),--shard 0/64)

ifneq ($(filter full day,$(SCALE)),)
COMPLETER ?= Qwen/Qwen2.5-Math-7B-Instruct
JUDGE ?= Qwen/Qwen2.5-7B-Instruct
POLICY ?= Qwen/Qwen2.5-Math-7B
SMALL_POLICY ?= Qwen/Qwen2.5-Math-1.5B
SEARCH_POLICY ?= Qwen/Qwen2.5-7B-Instruct
CCPO_POLICY ?= meta-llama/Meta-Llama-3-8B-Instruct
CCPO_INSTRUCT ?= $(CCPO_POLICY) deepseek-ai/deepseek-math-7b-instruct
CCPO_BASES ?= meta-llama/Meta-Llama-3-8B deepseek-ai/deepseek-math-7b-base mistralai/Mistral-7B-v0.1 codellama/CodeLlama-7b-hf
VISION_POLICY ?= Qwen/Qwen2.5-VL-7B-Instruct
COMPARER ?= llm-blender/PairRM-hf
BACKBONE_deepseek ?= deepseek-ai/deepseek-math-7b-base
BACKBONE_metamath ?= meta-math/MetaMath-Mistral-7B
PRM_math-shepherd ?= peiyi9979/math-shepherd-mistral-7b-prm
PRM_math-psa ?= openreasoner/Math-psa --base-model Qwen/Qwen2.5-Math-7B-Instruct
PRM_er-prm ?= HanningZhang/Llama3.1-Math-PRM
PRM_skywork ?= Skywork/Skywork-o1-Open-PRM-Qwen-2.5-7B
PRM_eurus ?= PRIME-RL/EurusPRM-Stage2
TESTING ?= --max-tokens 2048
BEST_OF ?= 64
CCPO_SET ?= math:train
ROUNDS ?= 1 2 3
Q_SWEEP ?= 0.5_0.9 0.3_0.9 0.4_0.9 0.6_0.9 0.7_0.9 0.5_0.7 0.5_0.8 0.5_0.95 0.5_1
# A set is fetched by its name, unless a variable such as FILE_leetcode or FILE_math-train names a file for it.
set = $(foreach name,$(1),$(or $(FILE_$(name)),$(FILE_$(subst :,-,$(name))),$(name)))
else ifeq ($(SCALE),tiny)
ifndef CHECKOUT_MAKEFILE
$(error SCALE=tiny needs a checkout of pprmctl, whose tests make its stand-in models; here, SCALE is day or full)
endif
TINY ?= $(RESULTS)/stand-ins
READY += $(TINY)/ready
$(foreach name,COMPLETER POLICY SEARCH_POLICY CCPO_POLICY VISION_POLICY,$(eval $(name) := $(TINY)/policy))
$(foreach name,SMALL_POLICY BACKBONE_deepseek BACKBONE_metamath,$(eval $(name) := $(TINY)/other-policy))
CCPO_INSTRUCT := $(CCPO_POLICY)
CCPO_BASES := $(TINY)/other-policy
COMPARER := $(TINY)/pair-rm
HARNESS := --tasks sums --include-path $(TINY)/tasks
PROVING := --prover $(TINY)/isabelle/bin/isabelle
Q_SWEEP := 0.5_0.9 0.3_0.7
$(foreach name,math-shepherd math-psa er-prm skywork,$(eval PRM_$(name) := $(TINY)/$(name) --format $(name)))
PRM_eurus := $(TINY)/eurus --format eurus --reference-model $(TINY)/reference
JUDGE := $(TINY)/judge
JUDGING := --style index --template $(TINY)/judge.txt --temperature 1 --max-tokens 8
SAMPLING := --max-tokens 48
TESTING := $(SAMPLING)
ROLLOUT := -k 8 --searches 2
RM_TRAINING := --max-steps 10 --batch-size 16 --learning-rate 1e-3
RL_TRAINING := --max-steps 2 --batch-size 4 --micro-batch-size 32 --learning-rate 1e-4
ROUNDS := 1
BEST_OF := 8
CCPO_SET := small-sums
CALIBRATING := --alpha 0.5
set = $(foreach name,$(1),$(TINY)/$(subst :,-,$(name)).jsonl)
else
$(error SCALE is full, day or tiny)
endif

# Every stage's file is kept, and a half-made one is never under its final name.
.SECONDARY:
.SECONDEXPANSION:

## table-1: ProcessBench: our reward model against public ones
## table-2: ProcessBench: each loss, on labels from search and from the judge
## table-3: RL with each reward model
## table-4: RL with each algorithm
## table-5: as table-3, with the small policy
## table-6: as table-4, with the small policy
## table-7: RL with and without pairs and the paper's estimator
## table-8: the policies on maths, code and MMLU-STEM
## table-9: greedy search against pass@8
## table-10: ProcessBench: three backbones
## best-of-n: Figure 3, on GSM8K and MATH-500
## q-sweep: ProcessBench: alpha and beta of Eq. 1
## ccpo-table-1: PhyX, before and after repair
## ccpo-table-2: base models, before and after self-play
## ccpo-table-3: instruct models, also with tools
## ccpo-table-4: self-play with and without the filter
## ccpo-table-5: faults in whole, filtered and masked solutions
## ccpo-table-6: the filter's coverage by subject
## ccpo-table-7: the filter with each mean over ancestors
## ccpo-table-8: scoring with and without the graph
## ccpo-table-9: self-play with each beta
## ccpo-table-10: self-play with each number of samples
## ccpo-table-11: self-play against DPO and IPO
## ccpo-table-12: four kinds of error, before and after self-play
## ccpo-table-14: proofs and code; needs Isabelle and the evalplus extra
## ccpo-figure-2: the leaderboard, against DPO and IPO; needs the harness extra
## ccpo-figure-3: the leaderboard after each round; needs the harness extra
## papers: all of these, with shared stages run once
PPRM_TARGETS := $(addprefix table-,1 2 3 4 5 6 7 8 9 10) best-of-n q-sweep
CCPO_TARGETS := $(addprefix ccpo-table-,1 2 3 4 5 6 7 8 9 10 11 12 14) ccpo-figure-2 ccpo-figure-3
TARGETS := $(PPRM_TARGETS) $(CCPO_TARGETS)
# These count flagged solutions with `stats`. They are no evaluation's result, and so have no mean over seeds.
COUNTED := ccpo-table-5 ccpo-table-12
.PHONY: help papers $(TARGETS) $(addprefix seeds-,$(TARGETS)) FORCE figure-3 ccpo-maths ccpo-scoring ccpo-beta ccpo-k
papers: $(TARGETS)
figure-3: best-of-n
ccpo-maths: ccpo-table-3
ccpo-scoring: ccpo-table-8
ccpo-beta: ccpo-table-9
ccpo-k: ccpo-table-10

help:
	@$(PYTHON) -m pprmctl.papers.listing '$(ENTRY)' --scale $(SCALE) --seeds $(words $(SEEDS)) --without-seeds $(COUNTED)

# A target is one table, unless PARTS_TARGET lists several. Each is kept as JSON and as Markdown.
PARTS_table-9 := search/guided search/sampling
PARTS_best-of-n := best-of-n-gsm8k best-of-n-math500
PARTS_ccpo-table-5 := $(addprefix ccpo/faults/,whole filtered abstracted)
PARTS_ccpo-table-12 = $(addprefix ccpo/errors/,$(call runs,$(CCPO_POLICY),base 5+0.7))
parts = $(patsubst %,$(1)/%.md,$(or $(PARTS_$(2)),$(2)))
show = @for file in $^; do printf '\#\# %s\n\n' "$$(basename $$file .md)"; cat $$file; echo; done

# A run's name is its parts, joined by +. That of a policy begins with the model that it started from.
part = $(word $(1),$(subst +, ,$(2)))
after_first = $(patsubst $(call part,1,$(1))+%,%,$(1))
slug = $(subst +,_,$(subst /,--,$(patsubst %/,%,$(1))))
runs = $(foreach model,$(1),$(addprefix $(call slug,$(model))+,$(2)))
$(foreach model,$(POLICY) $(SMALL_POLICY) $(CCPO_POLICY) $(CCPO_INSTRUCT) $(CCPO_BASES),\
	$(eval MODEL_$(call slug,$(model)) := $(model)))
model = $(MODEL_$(call part,1,$(1)))
# Reward models: a public one by its name, or ours as LOSS+LABELS[+BACKBONE].
prm = $(or $(PRM_$(1)),$(OUT)/prm/$(1))
prm_file = $(if $(PRM_$(1)),,$(OUT)/prm/$(1)/pprmctl.json)
# A policy of PPRM's is MODEL+ALGORITHM+PRM, where the PRM `outcome` is the final answer alone.
rewarder = $(filter-out outcome,$(call after_first,$(call after_first,$(1))))

$(TARGETS): %: $$(call parts,$(OUT),$$*) | $(OUT)/changes.txt
	$(show)
	$(if $(UNLIKE_$*),@echo "Not comparable with the CCPO paper's table. $(UNLIKE_$*)")
$(OUT)/%.md: $(OUT)/%.json | $(OUT)/changes.txt
	$(PPRMCTL) eval seeds $< --paper $* --changes $(OUT)/changes.txt -o $@

# Stages outlive the call that made them, so a folder remembers the changes of every call.
READY += $(OUT)/changes.txt
$(OUT)/changes.txt: FORCE
	@mkdir -p $(@D) && touch $@ && for name in $(CHANGES); do grep -qxF $$name $@ || echo $$name >>$@; done

# ---- The mean and spread over seeds. Each seed runs from the start, in a folder of its own.

$(addprefix seeds-,$(filter-out $(COUNTED),$(TARGETS))): seeds-%: $$(call parts,$(RESULTS)/$(SCALE)-seeds,$$*)
	$(show)
$(RESULTS)/$(SCALE)-seeds/%.md: FORCE | $(filter-out %/changes.txt,$(READY))
	for seed in $(SEEDS); do out=$(RESULTS)/$(SCALE)-$$seed; \
		$(MAKE) -f '$(ENTRY)' SEED=$$seed OUT=$$out $$out/changes.txt $$out/$*.json; done
	$(PPRMCTL) eval seeds $(patsubst %,$(RESULTS)/$(SCALE)-%/$*.json,$(SEEDS)) --paper $* \
		$(patsubst %,--changes $(RESULTS)/$(SCALE)-%/changes.txt,$(SEEDS)) -o $@

# ---- Data

SETS_rl := gsm8k amc23 math500 olympiadbench aime24
SETS_search := gsm8k math500 olympiadbench mmlu-stem
SETS_ccpo := math500 gsm8k sat minerva mmlu-stem olympiadbench svamp
SETS_other := amc23 math500 olympiadbench aime24 leetcode livecodebench mmlu-stem
SETS_code := minif2f-isabelle humaneval humaneval-plus mbpp mbpp-plus
EXCLUDED := $(addprefix --exclude ,$(call set,$(sort processbench $(SETS_rl) $(SETS_search) $(SETS_ccpo))))

$(OUT)/data/train.jsonl: | $(READY)
	$(PPRMCTL) data $(call set,math:train) $(SHARE) $(EXCLUDED) -o $@
$(OUT)/data/ultrafeedback.jsonl: | $(READY)
	$(PPRMCTL) data $(call set,ultrafeedback) $(SHARE_OF_LARGE) -o $@
$(OUT)/data/%.jsonl: | $(READY)
	$(PPRMCTL) data $(call set,$(or $(SETS_$*),$*)) -o $@

# ---- Labels and reward models

$(OUT)/labels/mcts.jsonl: $(OUT)/data/train.jsonl
	$(PPRMCTL) rollout -m $(COMPLETER) --locate bisect --no-spread --seed $(SEED) $(SAMPLING) $(ROLLOUT) $< -o $@
# The labels q_ALPHA_BETA are those of a search with other weights in Eq. 1.
$(OUT)/labels/q_%.jsonl: $(OUT)/data/train.jsonl
	$(PPRMCTL) rollout -m $(COMPLETER) --locate bisect --no-spread --seed $(SEED) $(SAMPLING) $(ROLLOUT) \
		--q-alpha $(word 1,$(subst _, ,$*)) --q-beta $(word 2,$(subst _, ,$*)) $< -o $@
$(OUT)/labels/samples.jsonl: $(OUT)/data/train.jsonl
	$(PPRMCTL) sample -m $(COMPLETER) -n 8 --seed $(SEED) $(SAMPLING) $< -o $@
$(OUT)/labels/judge.jsonl: $(OUT)/labels/samples.jsonl
	$(PPRMCTL) judge -m $(JUDGE) --seed $(SEED) $(JUDGING) $< -o $@
$(OUT)/labels/shepherd.jsonl: | $(READY)
	$(PPRMCTL) data $(call set,math-shepherd) $(SHARE_OF_LARGE) $(EXCLUDED) --on-error skip -o $@

$(OUT)/prm/%/pprmctl.json: $(OUT)/labels/$$(call part,2,$$*).jsonl
	$(PPRMCTL) train-rm -m $(or $(BACKBONE_$(call part,3,$*)),$(COMPLETER)) --loss $(call part,1,$*) --seed $(SEED) \
		$(if $(filter bt,$(call part,1,$*)),--no-spread) $(RM_TRAINING) $< --overwrite -o $(@D)

# ---- ProcessBench: Tables 1, 2 and 10, and the sweep of alpha and beta

$(OUT)/processbench/%.jsonl: $(OUT)/data/processbench.jsonl $$(call prm_file,$$*)
	$(PPRMCTL) score -m $(call prm,$*) $< -o $@

scored = $(patsubst %,$(OUT)/processbench/%.jsonl,$(1))
$(OUT)/table-1.json: $(call scored,bt+mcts math-shepherd hard+shepherd math-psa er-prm skywork eurus)
$(OUT)/table-2.json: $(call scored,bt+mcts bt+judge hard+mcts hard+judge soft+mcts)
$(OUT)/table-10.json: $(call scored,$(foreach loss,bt hard,$(loss)+judge $(loss)+judge+deepseek $(loss)+judge+metamath))
$(OUT)/q-sweep.json: $(call scored,$(patsubst bt+q_0.5_0.9,bt+mcts,$(addprefix bt+q_,$(Q_SWEEP))))
$(patsubst %,$(OUT)/%.json,table-1 table-2 table-10 q-sweep):
	$(PPRMCTL) eval processbench --threshold official --compare $^ -o $@

# ---- Best of n

$(OUT)/samples/%.jsonl: $(OUT)/data/%.jsonl
	$(PPRMCTL) sample -m $(COMPLETER) -n $(BEST_OF) --seed $(SEED) $(TESTING) $< -o $@
$(OUT)/ranked/%.jsonl: $(OUT)/samples/$$(*D).jsonl $$(call prm_file,$$(*F))
	$(PPRMCTL) score -m $(call prm,$(*F)) $< -o $@
$(OUT)/best-of-n-%.json: $(OUT)/ranked/%/bt+mcts.jsonl $(OUT)/ranked/%/hard+mcts.jsonl
	$(PPRMCTL) eval bon --compare $^ --plot $(@:.json=.png) -o $@

# ---- Reinforcement learning: Tables 3 to 8

$(OUT)/policy/%/config.json: $(OUT)/data/train.jsonl $$(foreach name,$$(call rewarder,$$*),$$(call prm_file,$$(name)))
	$(PPRMCTL) train-policy -m $(call model,$*) --algo $(call part,2,$*) --seed $(SEED) $(SAMPLING) $(RL_TRAINING) \
		$(foreach name,$(call rewarder,$*),--reward-model $(call prm,$(name)) --credit step --outcome-weight 0) \
		$< --overwrite -o $(@D)
$(OUT)/answers/%.jsonl: $(OUT)/policy/$$(*F)/config.json $(OUT)/data/$$(*D).jsonl
	$(PPRMCTL) sample -m $(<D) --temperature 0 $(TESTING) $(word 2,$^) -o $@

answers = $(patsubst %,$(OUT)/answers/$(1)/%.jsonl,$(call runs,$(2),$(3)))
BY_PUBLIC_PRMS := $(addprefix grpo+,math-shepherd math-psa skywork eurus)
BY_ALGORITHMS := $(addsuffix +bt+mcts,grpo rloo remax grpo-p)
$(OUT)/table-3.json: $(call answers,rl,$(POLICY),grpo+outcome $(BY_PUBLIC_PRMS) grpo+bt+mcts)
$(OUT)/table-4.json: $(call answers,rl,$(POLICY),$(BY_ALGORITHMS))
$(OUT)/table-5.json: $(call answers,rl,$(SMALL_POLICY),$(BY_PUBLIC_PRMS) grpo+bt+mcts)
$(OUT)/table-6.json: $(call answers,rl,$(SMALL_POLICY),$(BY_ALGORITHMS))
$(OUT)/table-7.json: $(call answers,rl,$(POLICY),grpo+hard+mcts grpo+bt+judge grpo-p+hard+mcts grpo-p+bt+judge)
$(OUT)/table-8.json: $(call answers,other,$(POLICY),grpo+outcome $(BY_PUBLIC_PRMS) grpo+bt+judge)

# ---- Greedy search: Table 9

$(OUT)/search/sampling.jsonl: $(OUT)/data/search.jsonl
	$(PPRMCTL) sample -m $(SEARCH_POLICY) -n 8 --seed $(SEED) $(TESTING) $< -o $@
$(OUT)/search/%.jsonl: $(OUT)/data/search.jsonl $$(call prm_file,$$*)
	$(PPRMCTL) search -m $(SEARCH_POLICY) --reward-model $(call prm,$*) --seed $(SEED) $(TESTING) $< -o $@
$(OUT)/search/guided.json: $(patsubst %,$(OUT)/search/%.jsonl,sampling hard+judge bt+judge)
$(OUT)/search/sampling.json: $(OUT)/search/sampling.jsonl

# ---- CCPO's policies. A run is MODEL+K+BETA. A fifth of the problems calibrate the filter, against the judge.

SELF_PLAY = --algo ccpo --outcome-weight 0 --rounds $(lastword $(ROUNDS)) --seed $(SEED) $(SAMPLING) $(RL_TRAINING) $(CCPO_TRAINING)

$(OUT)/ccpo/problems.jsonl: | $(READY)
	$(PPRMCTL) data $(call set,$(CCPO_SET)) $(SHARE) $(EXCLUDED) -o $@
$(OUT)/ccpo/train.jsonl: $(OUT)/ccpo/problems.jsonl
	for share in 1 2 3 4; do $(PPRMCTL) data --shard $$share/5 $<; done >$@.partial && mv $@.partial $@
$(OUT)/ccpo/samples/%.jsonl: $(OUT)/ccpo/problems.jsonl
	$(PPRMCTL) sample -m $(call model,$*) -n $(call part,2,$*) --shard 0/5 --seed $(SEED) $(SAMPLING) $< -o $@
$(OUT)/ccpo/graphs/%.jsonl: $(OUT)/ccpo/samples/%.jsonl
	$(PPRMCTL) build-graph $< -o $@
$(OUT)/ccpo/judged/%.jsonl: $(OUT)/ccpo/graphs/%.jsonl
	$(PPRMCTL) judge -m $(JUDGE) --seed $(SEED) $(JUDGING) $< -o $@
$(OUT)/ccpo/calibration/%.json: $(OUT)/ccpo/judged/$$(call part,1,$$*)+$$(call part,2,$$*).jsonl
	$(PPRMCTL) calibrate --signal step_consistency --method graph --truth step_verdicts --beta $(call part,3,$*) \
		$(CALIBRATING) $< -o $@
$(OUT)/ccpo/policy/%/config.json: $(OUT)/ccpo/train.jsonl $(OUT)/ccpo/calibration/%.json
	$(PPRMCTL) train-policy -m $(call model,$*) -n $(call part,2,$*) --calibration $(word 2,$^) $(SELF_PLAY) \
		$< --overwrite -o $(@D)
# Self-play by the checks alone, with no graph and no filter.
$(OUT)/ccpo/policy/%+basic/config.json: $(OUT)/ccpo/train.jsonl
	$(PPRMCTL) train-policy -m $(call model,$*) $(SELF_PLAY) $< --overwrite -o $(@D)
# Section 5.1's setting: UltraFeedback's prompts, ranked by PairRM.
$(OUT)/ccpo/policy/%+pairrm/config.json: $(OUT)/data/ultrafeedback.jsonl
	$(PPRMCTL) train-policy -m $(call model,$*) --task open --comparer $(COMPARER) --keep-rounds $(SELF_PLAY) \
		$< --overwrite -o $(@D)
# The baselines RUN+dpo and RUN+ipo train on the pairs of that run's first round.
OFFLINE = $(PPRMCTL) train-policy -m $(call model,$*) --algo $(1) $(if $(filter %+pairrm,$*),--task open) --seed $(SEED) \
	$(RL_TRAINING) $(<D)/round-1/pairs.jsonl --overwrite -o $(@D)
$(OUT)/ccpo/policy/%+dpo/config.json: $(OUT)/ccpo/policy/%/config.json
	$(call OFFLINE,dpo)
$(OUT)/ccpo/policy/%+ipo/config.json: $(OUT)/ccpo/policy/%/config.json
	$(call OFFLINE,ipo)

# MODEL+base is the model before self-play, and RUN+tools is a run that may use Python as it answers.
weights = $(if $(filter %+base,$(1)),$(call model,$(1)),$(OUT)/ccpo/policy/$(1:%+tools=%))
trained = $(foreach name,$(filter-out %+base,$(1)),$(call weights,$(name))/config.json)
$(OUT)/ccpo/answers/%.jsonl: $(OUT)/data/$$(*D).jsonl $$(call trained,$$(*F))
	$(PPRMCTL) sample -m $(call weights,$(*F)) $(if $(filter %+tools,$*),--tools python) --temperature 0 $(TESTING) \
		$(PROVING) $< -o $@

played = $(patsubst %,$(OUT)/ccpo/answers/$(1)/%.jsonl,$(call runs,$(2),$(3)))
$(OUT)/ccpo-table-2.json: $(call played,ccpo,$(CCPO_BASES),base 5+0.7)
$(OUT)/ccpo-table-3.json: $(call played,ccpo,$(CCPO_INSTRUCT),base 5+0.7 5+0.7+tools)
$(OUT)/ccpo-table-4.json: $(call played,ccpo,$(CCPO_POLICY),base basic 5+0.7)
$(OUT)/ccpo-table-8.json: $(call played,ccpo,$(CCPO_POLICY),5+0 5+0.7)
$(OUT)/ccpo-table-9.json: $(call played,ccpo,$(CCPO_POLICY),5+0.7 5+0.3 5+0.5 5+0.9)
$(OUT)/ccpo-table-10.json: $(call played,ccpo,$(CCPO_POLICY),5+0.7 3+0.7 7+0.7 10+0.7)
$(OUT)/ccpo-table-11.json: $(call played,ccpo,$(CCPO_POLICY),base 5+0.7 5+0.7+dpo 5+0.7+ipo)
$(OUT)/ccpo-table-14.json: $(call played,code,$(CCPO_BASES),base 5+0.7)

# ---- CCPO's Table 1: PhyX, as first answered, and after the steps that fail a check have been sampled again

$(OUT)/ccpo/phyx/answered.jsonl: $(OUT)/data/phyx-open.jsonl
	$(PPRMCTL) sample -m $(VISION_POLICY) $(VISION) --temperature 0 $(TESTING) $< -o $@
$(OUT)/ccpo/phyx/repaired.jsonl: $(OUT)/ccpo/phyx/answered.jsonl
	$(PPRMCTL) repair -m $(VISION_POLICY) $(VISION) --seed $(SEED) $(TESTING) $< -o $@
$(OUT)/ccpo-table-1.json: $(OUT)/ccpo/phyx/answered.jsonl $(OUT)/ccpo/phyx/repaired.jsonl

# ---- CCPO's Table 5: how many solutions the judge faults, whole, filtered, and filtered with their numbers masked

UNLIKE_ccpo-table-5 := Its figures are GPT-4's verdicts on solutions that it does not name, and its precision and \
	recall need labels that were not released.
MAIN := $(call slug,$(CCPO_POLICY))
$(OUT)/ccpo/faults/$(MAIN)/samples.jsonl: $(OUT)/data/math500.jsonl
	$(PPRMCTL) sample -m $(CCPO_POLICY) -n 5 --seed $(SEED) $(TESTING) $< -o $@
$(OUT)/ccpo/faults/$(MAIN)/whole.jsonl: $(OUT)/ccpo/faults/$(MAIN)/samples.jsonl
	$(PPRMCTL) build-graph $< -o $@
$(patsubst %,$(OUT)/ccpo/faults/$(MAIN)/%.jsonl,filtered abstracted): $(OUT)/ccpo/faults/$(MAIN)/whole.jsonl \
		$(OUT)/ccpo/calibration/$(MAIN)+5+0.7.json
	$(PPRMCTL) filter --no-guarantee --calibration $(word 2,$^) $(if $(findstring abstracted,$(@F)),--abstract) $< -o $@
$(OUT)/ccpo/faults/$(MAIN)/judged-%.jsonl: $(OUT)/ccpo/faults/$(MAIN)/%.jsonl
	$(PPRMCTL) judge -m $(JUDGE) --seed $(SEED) $(JUDGING) $(if $(filter-out whole,$*),--map steps=filtered) \
		--allow-empty $< -o $@
$(call parts,$(OUT),ccpo-table-5): $(OUT)/ccpo/faults/%.md: $(OUT)/ccpo/faults/$(MAIN)/judged-%.jsonl
	$(PPRMCTL) stats $< -o $@

# ---- CCPO's Tables 6 and 7: the filter against the judge, by subject and by the mean over a step's ancestors

COVERAGE = $(PPRMCTL) eval coverage --signal step_consistency --method graph --truth step_verdicts --beta 0.7 $(CALIBRATING)
# At SCALE=day a subject has about twenty problems, which are too few for a smaller alpha.
$(OUT)/ccpo-table-6.json: $(OUT)/ccpo/judged/$(MAIN)+5.jsonl
	$(COVERAGE) --by type $(if $(SHARE),$(if $(CALIBRATING),,--alpha 0.2)) $< -o $@
$(OUT)/ccpo-table-7.json: $(OUT)/ccpo/judged/$(MAIN)+5.jsonl
	$(COVERAGE) $(addprefix --ancestor-mean ,harmonic arithmetic geometric weighted) $< -o $@

# ---- CCPO's Table 12: the judge looks for one kind of error at a time, and each pass adds a signal

UNLIKE_ccpo-table-12 := Its figures are shares of the baseline's errors, in kinds that it only names. Ours count the \
	solutions that the judge faults, in our wording.
ERROR_computation := a calculation whose result is wrong
ERROR_logic := a conclusion that contradicts an earlier paragraph
ERROR_premise := a claim that goes against what the problem states
ERROR_gap := a claim that does not follow from the problem and the paragraphs before it
BEFORE_computation := answers/ccpo
BEFORE_logic := errors/computation
BEFORE_premise := errors/logic
BEFORE_gap := errors/premise
$(OUT)/ccpo/templates/%.txt:
	mkdir -p $(@D) && printf '%s\n\n' '{problem}' '{steps}' \
		'Find the first of these paragraphs that has $(ERROR_$*). Pass over every other kind of mistake.' \
		'End with its number in \boxed{{}}, or with \boxed{{-1}} if there is none. The numbers start at 0.' >$@
$(foreach kind,computation logic premise gap,$(patsubst ccpo/errors/%,$(OUT)/ccpo/errors/$(kind)/%.jsonl,$(PARTS_ccpo-table-12))): \
		$(OUT)/ccpo/errors/%.jsonl: $(OUT)/ccpo/$$(BEFORE_$$(*D))/$$(*F).jsonl $(OUT)/ccpo/templates/$$(*D).txt
	$(PPRMCTL) judge -m $(JUDGE) --style index --template $(word 2,$^) --as $(*D) --seed $(SEED) $(JUDGING) $< -o $@
$(call parts,$(OUT),ccpo-table-12): $(OUT)/ccpo/errors/%.md: $(OUT)/ccpo/errors/gap/%.jsonl
	$(PPRMCTL) stats $< -o $@

# ---- CCPO's Figures 2 and 3: the Open LLM Leaderboard, against the baselines and after each round

AGAINST_BASELINES := $(call runs,$(CCPO_POLICY),base pairrm+dpo pairrm+ipo pairrm)
$(OUT)/ccpo-figure-2.json: $(call trained,$(AGAINST_BASELINES))
	$(PPRMCTL) eval harness $(foreach name,$(AGAINST_BASELINES),-m $(call weights,$(name))) $(HARNESS) \
		--plot $(@:.json=.png) -o $@
$(OUT)/ccpo-figure-3.json: $(call trained,$(call runs,$(CCPO_INSTRUCT),pairrm))
	$(PPRMCTL) eval harness $(HARNESS) --plot $(@:.json=.png) -o $@ $(foreach model,$(CCPO_INSTRUCT),-m $(model) \
		$(patsubst %,-m $(call weights,$(call runs,$(model),pairrm))/round-%/model,$(ROUNDS)))

# ---- Tables of accuracy

$(patsubst %,$(OUT)/%.json,$(addprefix table-,3 4 5 6 7 8) $(PARTS_table-9) $(addprefix ccpo-table-,1 2 3 4 8 9 10 11 14)):
	$(PPRMCTL) eval accuracy --compare $^ -o $@
