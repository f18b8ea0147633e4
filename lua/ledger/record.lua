-- A bucket's record. sync/hub/ledger/record.go explains each field.

---@class Account
---@field boot integer
---@field incarnation integer
---@field region string
---@field weight integer
---@field strict boolean
---@field active boolean
---@field seq integer
---@field seen Micros
---@field used Tokens
---@field released Tokens
---@field refunded Tokens
---@field count Tokens
---@field burst Tokens
---@field lease Milli
---@field target Milli
---@field need Milli
---@field told Milli
---@field credit Milli
---@field aside Milli
---@field returnable Milli
---@field aside_at Micros
---@field written_off Milli
---@field idle boolean
---@field replayed_at Micros
---@field restored Tokens
---@field held Milli
---@field passed Milli
---@field held_until Micros

---@class Former
---@field count Tokens
---@field burst Tokens
---@field used Milli
---@field at Micros
---@field carry integer

---@class Slower
---@field count Tokens
---@field used Milli

---@class Record: State
---@field count Tokens
---@field burst Tokens
---@field born Micros
---@field updated Micros
---@field expires Micros
---@field spender_boot integer 0 for nobody, SEVERAL for more than one account
---@field spender_incarnation integer
---@field refunded_at Micros
---@field restored Milli
---@field notice_at Micros
---@field notice_level integer
---@field unnoticed boolean
---@field accounts Account[]
---@field reset_at Micros
---@field former Former|false
---@field gap_from Micros
---@field gap_to Micros
---@field gap_used Milli
---@field slower Slower|false
---@field freed boolean

local SEVERAL = -1
local LEASE_TTL, GRACE, SHARED_GRACE = SECOND, 10 * SECOND, 60 * SECOND
local MAX_ACCOUNTS, MAX_ID = 96, 2 ^ 52 - 1
local QUOTA_PERIOD, RETIRING_PERIOD, RETIRE_AFTER, REPLAY_MEMORY = 86400 * SECOND, 600 * SECOND, SECOND, 43200 * SECOND

---@param boot integer
---@param incarnation integer
---@param region string
---@param weight integer
---@return Account
local function new_account(boot, incarnation, region, weight)
  return {
    boot = boot, incarnation = incarnation, region = region, weight = weight, strict = false, active = false, seq = 0,
    seen = now, used = 0, released = 0, refunded = 0, count = 0, burst = 0,
    lease = 0, target = 0, need = 0, told = 0, credit = 0, aside = 0, returnable = 0, aside_at = 0, idle = false,
    replayed_at = 0, written_off = 0, restored = 0, held = 0, passed = 0, held_until = 0,
  }
end

---@param a Account
---@return boolean
local function claims(a)
  return a.active and a.target > 0
end

---@param a Account
local function deactivate(a)
  a.active, a.lease, a.target, a.need, a.told, a.credit = false, 0, 0, 0, 0, 0
end

---The batch that must be final for an account to be retired.
---@param a Account
---@return integer
local function needed_final(a)
  return (a.aside > 0 or a.replayed_at > 0 and now - a.replayed_at < REPLAY_MEMORY) and MAX_ID or a.seq
end

---@param r Record
---@return Milli
local function leased(r)
  local sum = 0
  for _, a in ipairs(r.accounts) do
    sum = sum + a.lease
  end
  return sum
end

---@param r Record
---@param boot integer
---@param incarnation integer
local function note_spender(r, boot, incarnation)
  if r.spender_boot ~= 0 and (r.spender_boot ~= boot or r.spender_incarnation ~= incarnation) then
    boot, incarnation = SEVERAL, 0
  end
  r.spender_boot, r.spender_incarnation, r.unnoticed = boot, incarnation, true
end

---@class Region
---@field heard_at Micros
---@field drained boolean

---What every report of the batch is settled under. batch.lua fills it in.
---@class Round
---@field seq integer
---@field weight integer
---@field sent_at Micros
---@field held_up boolean whether it was sent longer ago than a lease lives
---@field reclaim Micros
---@field beat_at Micros
---@field since Micros
---@field region string
---@field regions table<string, Region>
local round = { regions = {} }

---@type Region
local UNHEARD = { heard_at = 0, drained = false }

---@param name string
---@return Region
local function region_named(name)
  return round.regions[name] or UNHEARD
end

local WRAP = 2 ^ 52

---Returns how far a running total has advanced from old, and the later of the two.
---@param total Tokens
---@param old Tokens
---@return Milli gain, Tokens latest
local function gain(total, old)
  local advanced = total >= old and total - old or total - old + WRAP
  if advanced >= WRAP / 2 then
    return 0, old
  end
  return min(advanced, MAX_USED / ONE) * ONE, total
end

---@param r Record
---@param boot integer
---@param incarnation integer
---@return Account?
local function find_account(r, boot, incarnation)
  for _, a in ipairs(r.accounts) do
    if a.boot == boot and a.incarnation == incarnation then
      return a
    end
  end
end

