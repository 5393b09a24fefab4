package config

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"culvert/internal/rule"
)

// longestDelay bounds a delay and a throttle. Clients give up long before.
const longestDelay = 10 * time.Minute

func setDuration(d *time.Duration, value string, longest time.Duration) error {
	parsed, err := parseDuration(value)
	if err != nil {
		return err
	}
	*d = parsed.(time.Duration)
	switch {
	case *d == 0:
		return errors.New("it cannot be zero; give a duration such as 2s, or remove the key")
	case *d > longest:
		return fmt.Errorf("%s is too long; give %s at most", value, longest)
	}
	return nil
}

func setSpan(d *time.Duration, value string) error { return setDuration(d, value, math.MaxInt64/2) }

func setSwitch(on *bool, value string) error {
	*on = true
	return checkSwitch(value)
}

func setCount(n *int, value string, least int) error {
	parsed, err := parseCount(value)
	if err != nil {
		return err
	}
	*n = parsed.(int)
	if *n < least {
		return fmt.Errorf("give at least %d, or remove the key", least)
	}
	return nil
}

func setError(f *rule.Fault, value string) error {
	if value == "" {
		return errors.New("it has no value; name an error, as in error=NOT_ENOUGH_REPLICAS")
	}
	f.Error = value
	return nil
}

func setProbability(p *float64, value string) (err error) {
	number, percent := strings.CutSuffix(value, "%")
	*p, err = strconv.ParseFloat(number, 64)
	if percent {
		*p /= 100
	}
	if inRange := *p > 0 && *p <= 1; err != nil || !inRange {
		return fmt.Errorf("%q is not a probability; write it like 0.1 or 10%%, above zero and up to 1", value)
	}
	return nil
}

// checkRequestRule finds what is wrong, in any protocol, with a rule about requests.
func checkRequestRule(r *rule.Rule) error {
	f, endings := r.Fault, 0
	for _, ends := range []bool{f.Error != "", f.Down, f.LoseAnswer, f.Close, f.Silence} {
		if ends {
			endings++
		}
	}
	var wrong string
	switch rehearses := f != (rule.Fault{}); {
	case r.Limits.Any() && r.NamesRequests():
		wrong = "has a limit, which holds for whole clients; remove api, topic, group and broker"
	case rehearses && (r.Verdict != rule.NoVerdict || r.Limits.Any()):
		wrong = "has a fault beside a verdict or a limit; make it two rules"
	case !rehearses && r.Occasion != rule.Occasion{}:
		wrong = "says when, which only a fault such as delay=2s takes; remove probability, seed, times, after and for"
	case r.Occasion.Seed != 0 && r.Occasion.Probability == 0:
		wrong = "has a seed and nothing random; add a probability such as 0.1"
	case endings > 1:
		wrong = "has more than one of error, down, lose-answer, close and silence; keep one"
	case f.Error != "" && len(r.API) == 0:
		wrong = "needs an api, since each has its own errors; add one such as api=Produce"
	case f.Down && len(r.Broker) == 0:
		wrong = "does not say which broker is down; add its id, as in broker=1"
	case r.Verdict != rule.NoVerdict && len(r.Broker) > 0:
		wrong = "allows or denies by broker, which would change with each election; name topics or groups"
	default:
		return nil
	}
	return fmt.Errorf("the rule %q %s", r.Text, wrong)
}
